//! The distance to three brokers: a proxy for each, which passes bytes on after a delay.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread::{sleep, spawn},
    time::{Duration, Instant},
};

use crate::{Result, process::Process};

pub const ROLE: &str = "--as-link";
/// Each way.
const DELAY: Duration = Duration::from_micros(1_500);
/// From the stack's first port. Each broker has the port that it listens on, and after that the one that it advertises.
const LINKS_FROM: u16 = 10;

/// Returns the proxies' process, and the address of the first.
pub fn start(stack_port: u16) -> Result<(Process, String)> {
    let mut process = Process::of_rig(ROLE, &(stack_port + LINKS_FROM))?;
    process.ask("ready")?;
    Ok((process, format!("127.0.0.1:{}", stack_port + LINKS_FROM + 1)))
}

pub fn serve(settings: &str) -> Result<()> {
    for back in (settings.parse::<u16>()?..).step_by(2).take(3) {
        let front = TcpListener::bind(("127.0.0.1", back + 1))?;
        spawn(move || front.incoming().flatten().for_each(|client| drop(join(client, back))));
    }
    std::io::stdin().lines().for_each(|_| println!("ready"));
    Ok(())
}

fn join(client: TcpStream, broker_port: u16) -> std::io::Result<()> {
    let broker = TcpStream::connect(("127.0.0.1", broker_port))?;
    carry(client.try_clone()?, broker.try_clone()?)?;
    carry(broker, client)
}

fn carry(mut from: TcpStream, mut to: TcpStream) -> std::io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, on_the_way) = mpsc::channel::<(Instant, Vec<u8>)>();
    spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + DELAY, buffer[..count].to_vec())).is_ok()
        {}
    });
    spawn(move || {
        let passed = on_the_way.iter().try_for_each(|(due, bytes)| {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        passed.and(to.shutdown(Shutdown::Both))
    });
    Ok(())
}
