//! A child process that cannot outlive the test that started it.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

pub struct Process {
    pub child: Child,
    log: PathBuf,
}

/// What `/proc` says of a process.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// This is the user and system time of all threads.
    pub cpu: Duration,
    pub resident_mib: f64,
    pub peak_mib: f64,
    pub threads: u64,
}

/// The kernel signals a child when the thread that forked it ends, so one long-lived thread forks them all.
static SPAWNER: LazyLock<mpsc::SyncSender<(Command, mpsc::SyncSender<std::io::Result<Child>>)>> = LazyLock::new(|| {
    let (requests, queue) = mpsc::sync_channel::<(Command, mpsc::SyncSender<_>)>(0);
    std::thread::spawn(move || queue.into_iter().for_each(|(mut command, reply)| drop(reply.send(command.spawn()))));
    requests
});

impl Process {
    /// Its output is added to `log`.
    pub fn spawn(mut command: Command, log: &Path) -> Self {
        let output = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::piped()).stdout(output.try_clone().unwrap()).stderr(output);
        // SAFETY: the closure makes one system call and allocates nothing.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let program = command.get_program().to_owned();
        let (reply, spawned) = mpsc::sync_channel(1);
        SPAWNER.send((command, reply)).unwrap();
        let child = spawned.recv().unwrap().unwrap_or_else(|error| panic!("cannot run {}: {error}", program.display()));
        Self { child, log: log.into() }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn assert_alive(&mut self) {
        assert_eq!(self.child.try_wait().unwrap(), None, "the process has ended");
    }

    pub fn wait(&mut self) -> ExitStatus {
        crate::wait_for("a process to end", || self.child.try_wait().unwrap())
    }

    pub fn usage(&self) -> Usage {
        let read = |name: &str| fs::read_to_string(format!("/proc/{}/{name}", self.child.id())).unwrap();
        let stat = read("stat");
        let status = read("status");
        let ticks: f64 =
            stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2).map(|n| n.parse::<f64>().unwrap()).sum();
        let field = |name: &str| -> f64 {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.split_whitespace().next().unwrap().parse().unwrap()
        };
        Usage {
            cpu: Duration::from_secs_f64(ticks / rustix::param::clock_ticks_per_second() as f64),
            resident_mib: field("VmRSS:") / 1024.0,
            peak_mib: field("VmHWM:") / 1024.0,
            threads: field("Threads:") as u64,
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log
                .lines()
                .rev()
                .filter(|line| !line.starts_with("\tat "))
                .take(20)
                .map(|line| format!("{line:.400}"))
                .collect();
            eprintln!(
                "--- the end of {}\n{}",
                self.log.display(),
                lines.into_iter().rev().collect::<Vec<_>>().join("\n")
            );
        }
    }
}
