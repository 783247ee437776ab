"""Checks a card's signature, or makes one, with the official A2A Python SDK.

python verify_card.py verify PUBLIC_PEM CARD_JSON    exits 1 unless a signature holds
python verify_card.py sign PRIVATE_PEM CARD_JSON     prints the signed card
"""

import sys

from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier
from google.protobuf import json_format  # type: ignore[import-untyped]

action, key, text = sys.argv[1:]
card = json_format.Parse(text, AgentCard(), ignore_unknown_fields=True)
if action == "verify":
    create_signature_verifier(lambda _kid, _jku: key, ["ES256"])(card)
else:
    sign = create_agent_card_signer(key, {"alg": "ES256", "kid": "test", "typ": "JOSE", "jku": None})
    print(json_format.MessageToJson(sign(card)))
