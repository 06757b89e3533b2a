//! Starts the processes that are measured, and reads what they use.

use std::{
    fs,
    process::{Child, Command},
    time::Duration,
};

use anyhow::Context;
use nix::{
    sched::{CpuSet, sched_getaffinity, sched_setaffinity},
    time::ClockId,
    unistd::Pid,
};

const THIS_THREAD: Pid = Pid::from_raw(0);

/// One core for the callers and the provider, and one for the process between them.
pub(crate) struct Cores {
    load: CpuSet,
    measured: CpuSet,
}

impl Cores {
    /// Takes the first and the last of the cores that this thread may use.
    pub(crate) fn divide() -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
        let first = cores.next().context("there is no core")?;
        let (mut load, mut measured) = (CpuSet::new(), CpuSet::new());
        load.set(first)?;
        measured.set(cores.next_back().unwrap_or(first))?;
        Ok(Self { load, measured })
    }

    pub(crate) fn join_load(&self) -> nix::Result<()> {
        sched_setaffinity(THIS_THREAD, &self.load)
    }

    pub(crate) fn spawn(&self, command: &mut Command) -> anyhow::Result<Process> {
        // A child inherits the cores of the thread that starts it.
        sched_setaffinity(THIS_THREAD, &self.measured)?;
        let child = command.env_clear().spawn();
        self.join_load()?;
        let child = child.with_context(|| format!("cannot start {:?}", command.get_program()))?;
        Ok(Process { pid: Pid::from_raw(child.id().try_into()?), child: Some(child) })
    }
}

/// A process, which is ended on drop if it was started here.
pub(crate) struct Process {
    pid: Pid,
    child: Option<Child>,
}

impl Process {
    pub(crate) fn foreign(pid: i32) -> Self {
        Self { pid: Pid::from_raw(pid), child: None }
    }

    /// The bytes that are resident now.
    pub(crate) fn memory(&self) -> anyhow::Result<f64> {
        self.status("VmRSS:")
    }

    pub(crate) fn peak_memory(&self) -> anyhow::Result<f64> {
        self.status("VmHWM:")
    }

    fn status(&self, field: &str) -> anyhow::Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let size =
            line.and_then(|line| line.strip_suffix("kB")).context("the process has ended")?;
        Ok(size.trim().parse::<f64>()? * 1024.)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

/// The CPU time, the kernel's included, of a process or else of this thread.
pub(crate) fn cpu_time(process: Option<&Process>) -> nix::Result<Duration> {
    let clock = match process {
        Some(process) => ClockId::pid_cpu_clock_id(process.pid)?,
        None => ClockId::CLOCK_THREAD_CPUTIME_ID,
    };
    clock.now().map(Duration::from)
}
