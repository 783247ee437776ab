//! What hyper needs to run on a worker.

use std::{
    cell::Cell,
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// HTTP/2 windows large enough that flow control is never a hidden queue.
pub const MAX_WINDOW: u32 = (1 << 31) - 1;
pub const STREAM_WINDOW: u32 = 4 << 20;
/// Each large frame costs two writes, so the default of 16 kB is slow for large messages.
pub const MAX_FRAME: u32 = 256 << 10;

thread_local! {
    static WRITTEN: Cell<u64> = const { Cell::new(0) };
}

/// The bytes of HTTP that this thread has written since it last asked.
pub fn take_written() -> u64 {
    WRITTEN.take()
}

#[derive(Clone, Copy)]
pub struct LocalExecutor;

impl<F: Future<Output: 'static> + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

/// A stream that claims not to write vectored. HTTP/2 then gathers small frames into one write, which
/// nearly doubles its speed.
pub struct Gathering<T>(pub T);

impl<T: AsyncRead + Unpin> AsyncRead for Gathering<T> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Gathering<T> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = std::task::ready!(Pin::new(&mut self.0).poll_write(cx, bytes))?;
        WRITTEN.set(WRITTEN.get() + written as u64);
        Poll::Ready(Ok(written))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
