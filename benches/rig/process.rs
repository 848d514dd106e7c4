//! A child that cannot outlive the rig, and what Linux says that it costs.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Child, ChildStdout, Command, Stdio},
};

use serde::Serialize;

use crate::{Result, steady::wait_until};

pub struct Process {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Result<Self> {
        // SAFETY: prctl is a plain system call, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
                Ok(())
            });
        }
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| format!("starting {:?}: {error}", command.get_program()))?;
        let answers = BufReader::new(child.stdout.take().expect("a pipe"));
        Ok(Self { child, answers })
    }

    /// This executable again, in another role.
    pub fn of_rig(role: &str, settings: &impl Serialize) -> Result<Self> {
        // Unlike the file's path, this still leads to the running build after a new one.
        Self::spawn(
            Command::new("/proc/self/exe").arg0("rig").args([role, &serde_json::to_string(settings)?]),
        )
    }

    pub fn pid(&self) -> libc::pid_t {
        self.child.id() as libc::pid_t
    }

    /// Writes a line, and reads one.
    pub fn ask(&mut self, question: &str) -> Result<String> {
        self.child.stdin.as_mut().expect("a pipe").write_all(format!("{question}\n").as_bytes())?;
        let mut answer = String::new();
        match self.answers.read_line(&mut answer)? {
            0 => Err(format!("process {} ended when asked `{question}`", self.pid()).into()),
            _ => Ok(answer.trim_end().to_owned()),
        }
    }

    pub fn check_running(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| Err(format!("the contender ended: {status}").into()))
    }

    pub fn has_succeeded(&mut self) -> Result<bool> {
        match self.child.try_wait()? {
            Some(status) if !status.success() => Err(format!("the contender ended: {status}").into()),
            status => Ok(status.is_some()),
        }
    }

    pub fn terminate(&mut self) -> Result<()> {
        self.check_running()?;
        // SAFETY: the child has not been reaped, so the ID is still its own.
        unsafe { libc::kill(self.pid(), libc::SIGTERM) };
        wait_until("a clean exit", || self.has_succeeded())
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        // SAFETY: no memory is involved, and a child that has not been reaped still owns its pid.
        unsafe { libc::kill(self.pid(), if is_frozen { libc::SIGSTOP } else { libc::SIGCONT }) };
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Of all its threads. `/proc` counts in hundredths of a second, which is too coarse for an idle process.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let (mut clock, mut time) = (0, libc::timespec::default());
        // SAFETY: both only write to the variables that they are given.
        let read = unsafe {
            libc::clock_getcpuclockid(self.pid(), &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        Ok(read.then_some(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9).ok_or("no CPU clock")?)
    }

    /// Of the living threads whose names start so.
    pub fn cpu_seconds_of_threads(&self, prefix: &str) -> Result<f64> {
        let nanoseconds = |thread: fs::DirEntry| {
            let read = |file| fs::read_to_string(thread.path().join(file)).ok();
            read("comm").filter(|name| name.starts_with(prefix))?;
            read("schedstat")?.split(' ').next()?.parse::<f64>().ok()
        };
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid()))?;
        Ok(threads.flatten().filter_map(nanoseconds).sum::<f64>() / 1e9)
    }

    pub fn peak_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no peak memory")?;
        Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
    }

    pub fn reset_peak(&self) -> Result<()> {
        Ok(fs::write(format!("/proc/{}/clear_refs", self.pid()), "5")?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Of every process, the broker and the database included.
pub fn machine_cpu_seconds() -> Result<f64> {
    const USER_NICE_SYSTEM_IRQ_SOFTIRQ: [usize; 5] = [1, 2, 3, 6, 7];
    let stat = fs::read_to_string("/proc/stat")?;
    let fields: Vec<_> = stat.split_whitespace().take(8).collect();
    USER_NICE_SYSTEM_IRQ_SOFTIRQ.into_iter().map(|field| Ok(fields[field].parse::<f64>()? / 100.0)).sum()
}
