//! Carries connections between ports and unix sockets. Where a route leads is fixed, so a client chooses nothing.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs, io, thread};

use anyhow::{Context, Result, bail};
use palisade_system::loopback::is_made_up;
use palisade_system::{disk, socket};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinHandle;

/// For each route, so that a sandbox cannot use up the memory of the container that relays for it.
const CONNECTION_LIMIT: usize = 1024;
const BUFFER: usize = 64 * 1024;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub enum Address {
    /// Listens on 127.0.0.1, and connects to that or to `::1`.
    Loopback(u16),
    Named(String, u16),
    Unix(PathBuf),
    /// A socket in a folder that a sandbox writes, where a link could lead to one of the host's.
    OfSandbox(PathBuf),
}

/// From the first address to the second.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub struct Route(pub Address, pub Address);

impl Route {
    pub fn to_flag(&self) -> String {
        format!("--route={}={}", self.0, self.1)
    }
}

impl FromStr for Route {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (from, to) = text.split_once('=').context("write FROM=TO")?;
        Ok(Self(from.parse()?, to.parse()?))
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.rsplit_once(':') {
            _ if text.starts_with('/') => Ok(Self::Unix(text.into())),
            Some(("localhost", port)) => Ok(Self::Loopback(port.parse()?)),
            Some((name, port)) => Ok(Self::Named(name.into(), port.parse()?)),
            None => bail!("write NAME:PORT or a socket's path"),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loopback(port) => write!(f, "localhost:{port}"),
            Self::Named(name, port) => write!(f, "{name}:{port}"),
            Self::Unix(path) | Self::OfSandbox(path) => path.display().fmt(f),
        }
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

fn without_delay(stream: TcpStream) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

impl Address {
    pub fn everywhere(port: u16) -> Self {
        Self::Named(Ipv4Addr::UNSPECIFIED.to_string(), port)
    }

    async fn listen(&self) -> Result<Listener> {
        Ok(match self {
            Self::Loopback(port) => Listener::Tcp(TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).await?),
            Self::Named(name, port) => Listener::Tcp(TcpListener::bind((name.parse::<Ipv4Addr>()?, *port)).await?),
            Self::Unix(path) | Self::OfSandbox(path) => {
                // An earlier run's.
                let _ = fs::remove_file(path);
                Listener::Unix(UnixListener::bind(path)?)
            }
        })
    }

    pub async fn connect(&self) -> Result<Box<dyn Stream>> {
        let (addresses, port) = match self {
            Self::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await?)),
            Self::OfSandbox(path) => return Ok(Box::new(connect_without_following(path).await?)),
            Self::Loopback(port) => (vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()], *port),
            // The C library's resolver would load the image's own modules, which can crash a static program.
            Self::Named(name, port) => (palisade_proxy::lookup(&name.parse()?).await?, *port),
        };
        // The name of a container that is down gets a made-up address, which would lead back to us.
        let real = addresses.into_iter().filter(|address| !is_made_up(*address));
        let addresses: Vec<_> = real.map(|address| SocketAddr::new(address, port)).collect();
        Ok(without_delay(TcpStream::connect(addresses.as_slice()).await?)?)
    }
}

#[cfg(target_os = "linux")]
async fn connect_without_following(path: &Path) -> Result<UnixStream> {
    use std::os::fd::AsRawFd;

    use nix::fcntl::{OFlag, open};
    use nix::sys::stat::{Mode, SFlag, fstat};

    use palisade_system::file_type::file_type;
    let socket = open(path, OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())?;
    anyhow::ensure!(file_type(&fstat(&socket)?) == SFlag::S_IFSOCK, "the path is not a socket");
    Ok(UnixStream::connect(format!("/proc/self/fd/{}", socket.as_raw_fd())).await?)
}

#[cfg(not(target_os = "linux"))]
async fn connect_without_following(_: &Path) -> Result<UnixStream> {
    bail!("this needs Linux")
}

impl Listener {
    async fn accept(self: Arc<Self>) -> io::Result<Box<dyn Stream>> {
        match &*self {
            Self::Tcp(listener) => without_delay(listener.accept().await?.0),
            Self::Unix(listener) => Ok(Box::new(listener.accept().await?.0)),
        }
    }
}

/// Returns once every route listens.
pub fn start(routes: Vec<Route>) -> Result<()> {
    if routes.is_empty() {
        return Ok(());
    }
    palisade_system::limits::raise_descriptors();
    on_own_thread(async {
        for Route(from, to) in routes {
            let listener = Arc::new(from.listen().await.with_context(|| format!("cannot listen on {from}"))?);
            let carry = move |mut client| {
                let to = to.clone();
                async move { Ok(join(&mut client, &mut to.connect().await?).await?) }
            };
            tokio::spawn(serve_each(move || listener.clone().accept(), carry));
        }
        Ok(())
    })
}

/// Each route that [`follow`] was given, with why it does not listen if it does not.
pub type Served = Vec<(Route, Option<String>)>;

struct OpenRoute {
    route: Route,
    accepting: JoinHandle<()>,
    /// Its connections end when this is dropped.
    _open: watch::Sender<()>,
}

/// Serves the routes that the JSON file `wanted` has at any time, and writes how that goes to `served`.
pub fn follow(wanted: PathBuf, served: PathBuf) -> Result<()> {
    palisade_system::limits::raise_descriptors();
    on_own_thread(async move {
        let mut open = Vec::new();
        catch_up(&mut open, &wanted, &served).await?;
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(200)).await;
                let _ = catch_up(&mut open, &wanted, &served).await;
            }
        });
        Ok(())
    })
}

async fn catch_up(open: &mut Vec<OpenRoute>, wanted: &Path, served: &Path) -> Result<()> {
    let routes: Vec<Route> = disk::read_json(wanted)?.unwrap_or_default();
    for closed in Vec::from_iter(open.extract_if(.., |it| !routes.contains(&it.route))) {
        closed.accepting.abort();
        // Only then is its number free.
        let _ = closed.accepting.await;
    }
    let mut outcomes = Served::new();
    for route in routes {
        let is_open = open.iter().any(|it| it.route == route);
        let opened = if is_open { Ok(()) } else { open_route(route.clone()).await.map(|it| open.push(it)) };
        let problem = opened.err().map(|error| format!("cannot listen on {}: {error}", route.0));
        outcomes.push((route, problem));
    }
    // A full disk stops no port, and a folder that is gone is not made again.
    let _ = served
        .parent()
        .filter(|it| it.exists())
        .map(|_| disk::write_if_changed(served, &serde_json::to_vec(&outcomes)?));
    Ok(())
}

async fn open_route(route: Route) -> Result<OpenRoute> {
    let listener = Arc::new(match &route.0 {
        // The other end may be another user, and the path long.
        Address::Unix(path) => {
            let listener = socket::listen(path)?;
            listener.set_nonblocking(true)?;
            Listener::Unix(UnixListener::from_std(listener)?)
        }
        from => from.listen().await?,
    });
    let ((_open, closing), to) = (watch::channel(()), route.1.clone());
    let carry = move |mut client| {
        let (to, mut closing) = (to.clone(), closing.clone());
        async move {
            tokio::select! {
                carried = async { anyhow::Ok(join(&mut client, &mut to.connect().await?).await?) } => carried,
                _ = closing.changed() => Ok(()),
            }
        }
    };
    Ok(OpenRoute { route, accepting: tokio::spawn(serve_each(move || listener.clone().accept(), carry)), _open })
}

/// Runs `set_up`, and leaves the tasks that it has spawned running.
pub(crate) fn on_own_thread(set_up: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(set_up)?;
    thread::Builder::new().name("relay".into()).spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(())
}

pub(crate) async fn serve_each<C, A, S>(accept: impl Fn() -> A, serve: impl Fn(C) -> S)
where
    A: Future<Output = io::Result<C>>,
    S: Future<Output = Result<()>> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(CONNECTION_LIMIT));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok(serving) = accept().await.map(&serve) else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        tokio::spawn(async move { (serving.await, drop(place)) });
    }
}

pub(crate) async fn join(client: &mut impl Stream, server: &mut impl Stream) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(client, server, BUFFER, BUFFER).await.map(drop)
}
