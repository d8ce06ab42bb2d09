//! The command line and the load that both programs share.

use std::{
    error::Error,
    net::SocketAddr,
    time::{Duration, Instant},
};

use bytes::Bytes;
use hdrhistogram::Histogram;
use tokio::task::JoinSet;

pub const MIB: usize = 1 << 20;
/// Calls with bulk that are in flight.
pub const BULK_CONCURRENCY: usize = 8;
const WARM_UP: Duration = Duration::from_millis(300);

const USAGE: &str = "\
usage: PROGRAM server ADDRESS:PORT [--networks NETWORKS]
       PROGRAM client ADDRESS:PORT [--networks NETWORKS] [--size 256] [--concurrency 1]
                      [--seconds 2] [--bulk write|read]

The client echoes --size bytes, and prints one line of JSON. --bulk keeps 8 calls of 1 MiB in
flight beside that, or alone with --concurrency 0. --networks is lnet's: tcp(lo) unless given.
--mib N, given to both ends of lnet's, makes those calls larger, and --page BYTES cuts one end's
bulk into buffers of that size.
--event-interval N makes tokio look at its sockets after N tasks, in place of 61.
--threads N runs on tokio's multi-thread runtime.";

pub type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

pub struct Arguments {
    pub is_server: bool,
    pub address: SocketAddr,
    pub networks: String,
    pub mib: usize,
    pub page: Option<usize>,
    event_interval: u32,
    threads: Option<usize>,
    size: usize,
    concurrency: usize,
    duration: Duration,
    bulk: Option<Direction>,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Write,
    Read,
}

/// One caller. Each has a clone, and makes one call at a time.
pub trait Client: Clone + Send + 'static {
    fn echo(&mut self, data: Bytes) -> impl Future<Output = Outcome<Bytes>> + Send;

    /// Gives the bytes that arrived.
    fn bulk(&mut self, direction: Direction) -> impl Future<Output = Outcome<usize>> + Send;
}

impl Arguments {
    /// Runs `program`, by default on one thread, which suits a process that is pinned to one core.
    pub fn run(program: impl AsyncFnOnce(Self) -> Outcome) -> Outcome {
        let arguments = Self::read(pico_args::Arguments::from_env()).unwrap_or_else(|error| {
            eprintln!("error: {error}\n\n{USAGE}");
            std::process::exit(2)
        });
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        if let Some(threads) = arguments.threads {
            runtime = tokio::runtime::Builder::new_multi_thread();
            runtime.worker_threads(threads);
        }
        runtime.enable_all().event_interval(arguments.event_interval);
        runtime.build()?.block_on(program(arguments))
    }

    fn read(mut words: pico_args::Arguments) -> Outcome<Self> {
        let direction = |word: &str| match word {
            "write" => Ok(Direction::Write),
            "read" => Ok(Direction::Read),
            _ => Err("it is write or read"),
        };
        let role = |word: &str| match word {
            "server" | "client" => Ok(word == "server"),
            _ => Err("it is server or client"),
        };
        let seconds = words.opt_value_from_str("--seconds")?.unwrap_or(2.0);
        let arguments = Self {
            networks: words.opt_value_from_str("--networks")?.unwrap_or("tcp(lo)".into()),
            mib: words.opt_value_from_str("--mib")?.unwrap_or(1),
            page: words.opt_value_from_str("--page")?,
            event_interval: words.opt_value_from_str("--event-interval")?.unwrap_or(61),
            threads: words.opt_value_from_str("--threads")?,
            size: words.opt_value_from_str("--size")?.unwrap_or(256),
            concurrency: words.opt_value_from_str("--concurrency")?.unwrap_or(1),
            duration: Duration::try_from_secs_f64(seconds)?,
            bulk: words.opt_value_from_fn("--bulk", direction)?,
            is_server: words.free_from_fn(role)?,
            address: words.free_from_str()?,
        };
        match words.finish().first() {
            Some(word) => Err(format!("{word:?} means nothing here").into()),
            None => Ok(arguments),
        }
    }

    /// Runs the load, and prints its figures. Only calls that end in the measured time count.
    pub async fn measure(&self, client: impl Client) -> Outcome {
        let start = Instant::now() + WARM_UP;
        let period = start..start + self.duration;
        let (mut echoes, mut bulk) = (JoinSet::new(), JoinSet::new());
        for _ in 0..self.concurrency {
            let (mut client, period) = (client.clone(), period.clone());
            let data = Bytes::from(vec![7; self.size]);
            echoes.spawn(async move {
                let (mut nanos, mut before) = (Vec::new(), Instant::now());
                while before < period.end {
                    assert_eq!(client.echo(data.clone()).await?, data);
                    let after = Instant::now();
                    nanos.extend(
                        period.contains(&after).then(|| (after - before).as_nanos() as u64),
                    );
                    before = after;
                }
                Outcome::Ok(nanos)
            });
        }
        for direction in self.bulk.iter().flat_map(|&direction| [direction; BULK_CONCURRENCY]) {
            let (mut client, period, mut count) = (client.clone(), period.clone(), 0u32);
            let mib = self.mib;
            bulk.spawn(async move {
                while Instant::now() < period.end {
                    assert_eq!(client.bulk(direction).await?, mib * MIB);
                    count += u32::from(period.contains(&Instant::now()));
                }
                Outcome::Ok(count)
            });
        }

        let mut latency = Histogram::<u64>::new(3)?;
        for nanos in echoes.join_all().await {
            nanos?.into_iter().try_for_each(|nanos| latency.record(nanos))?;
        }
        let calls = bulk.join_all().await.into_iter().sum::<Outcome<u32>>()?;
        let seconds = self.duration.as_secs_f64();
        let micros = |quantile| match latency.is_empty() {
            true => "null".to_owned(),
            false => format!("{:.1}", latency.value_at_quantile(quantile) as f64 / 1e3),
        };
        println!(
            r#"{{"calls_per_s": {:.0}, "p50_us": {}, "p99_us": {}, "mib_per_s": {:.1}}}"#,
            latency.len() as f64 / seconds,
            micros(0.5),
            micros(0.99),
            f64::from(calls) * self.mib as f64 / seconds,
        );
        Ok(())
    }
}
