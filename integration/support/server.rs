//! Runs `gamay serve` on a temporary directory and free ports.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};

use regex::Regex;
use serde::Deserialize;
use tempfile::TempDir;

use super::{eventually, run};

const LOG_LINES_SHOWN: usize = 60;

#[derive(Default, Deserialize)]
struct Addresses {
    http: String,
    grpc: String,
}

/// A server that is killed on drop, and shows its log if the test failed.
pub struct Server {
    home: TempDir,
    flags: Vec<String>,
    env: Vec<(String, String)>,
    child: Option<Child>,
    addresses: Addresses,
    pub(super) agent: ureq::Agent,
    /// Sent with each request that has no `Authorization` of its own.
    pub authorization: Option<String>,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[], &[])
    }

    /// Starts with more flags for `gamay serve` and more environment variables. Restarts keep them.
    pub fn start_with(flags: &[&str], env: &[(&str, &str)]) -> Self {
        Self::try_start_with(flags, env).unwrap_or_else(|log| panic!("the server exited while starting: {log}"))
    }

    /// If the server exits instead, the error is its log.
    pub fn try_start_with(flags: &[&str], env: &[(&str, &str)]) -> Result<Self, String> {
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(super::PATIENCE))
            .max_idle_connections(0)
            .build();
        let mut server = Self {
            home: TempDir::new().unwrap(),
            flags: flags.iter().map(|&flag| flag.to_owned()).collect(),
            env: env.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect(),
            child: None,
            addresses: Addresses::default(),
            agent: agent.into(),
            authorization: None,
        };
        server.try_restart();
        if server.is_running() { Ok(server) } else { Err(server.log()) }
    }

    pub fn data_dir(&self) -> PathBuf {
        self.home.path().join("data")
    }

    /// The files of the default deep store that have this extension.
    pub fn stored_files(&self, extension: &str) -> Vec<PathBuf> {
        let (mut folders, mut files) = (vec![self.data_dir().join("deep-store")], Vec::new());
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() { &mut folders } else { &mut files }.push(path);
            }
        }
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        files
    }

    /// `http://127.0.0.1:PORT`. A restart changes the port.
    pub fn url(&self) -> String {
        format!("http://{}", self.addresses.http)
    }

    /// `127.0.0.1:PORT`. A restart changes the port.
    pub fn grpc_address(&self) -> &str {
        &self.addresses.grpc
    }

    /// All that the server has printed, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// `kill -9`, if it runs.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    /// Sends a signal such as `KILL`, which another thread can do while this one talks to the server.
    pub fn signal(&self, name: &str) {
        let id = self.child.as_ref().expect("the server runs").id();
        run(Command::new("sh").args(["-c", &format!("kill -{name} {id}")]));
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal("TERM");
        let child = self.child.as_mut().unwrap();
        eventually(|| child.try_wait().unwrap().ok_or_else(|| "the server still runs after SIGTERM".to_owned()))
    }

    /// Starts again on the same directory, after a `kill -9` if it still runs.
    pub fn restart(&mut self) {
        self.try_restart();
        assert!(self.is_running(), "the server exited while starting");
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    /// For later starts.
    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.push((name.to_owned(), value.to_owned()));
    }

    /// As [`Server::restart`], but the server may exit before it is ready.
    pub fn try_restart(&mut self) {
        self.kill();
        let addresses = self.data_dir().join("addresses.json");
        if addresses.exists() {
            fs::remove_file(&addresses).unwrap();
        }
        let child = self.spawn();
        self.addresses = eventually(|| {
            if child.try_wait().unwrap().is_some() {
                return Ok(Addresses::default());
            }
            let text = fs::read(&addresses).map_err(|error| format!("no addresses.json: {error}"))?;
            serde_json::from_slice(&text).map_err(|error| format!("bad addresses.json: {error}"))
        });
    }

    /// Like [`Server::restart`], but does not wait for recovery.
    pub fn restart_until_listening(&mut self) {
        self.kill();
        let (earlier, line) = (self.log().len(), Regex::new(r"recovering http=(\S+) grpc=(\S+) ").unwrap());
        self.spawn();
        self.addresses = eventually(|| {
            let log = self.log();
            let (_, [http, grpc]) = line.captures(&log[earlier..]).ok_or("the server does not listen")?.extract();
            Ok(Addresses { http: http.to_owned(), grpc: grpc.to_owned() })
        });
    }

    fn spawn(&mut self) -> &mut Child {
        let log = File::options().create(true).append(true).open(self.log_path()).unwrap();
        let child = super::gamay()
            .args(["serve", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0", "--data-dir"])
            .arg(self.data_dir())
            .args(&self.flags)
            .envs(self.env.iter().cloned())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn();
        self.child.insert(child.unwrap())
    }

    fn log_path(&self) -> PathBuf {
        self.home.path().join("log")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- server log ---\n{}", lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n"));
        }
    }
}
