//! Someone who follows a page: in a folder with the files that the pages name, beside a server and a topic.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use regex::Regex;
use serde_json::Value;
use tempfile::TempDir;

use super::page::Block;
use crate::support::{BROKERS, Server, Topic, eventually, gamay, project_path};

/// `gamay` is the binary under test, and curl must not take an error reply for success.
const PRELUDE: &str = r#"gamay() { "$GAMAY" "$@"; }; curl() { command curl --noproxy '*' -sS --fail-with-body "$@"; }"#;

pub struct Reader<'a> {
    folder: TempDir,
    topic: &'a Topic,
    /// Serves until the page starts a server of its own.
    _first_server: Server,
    own_server: Option<Child>,
    http: String,
    grpc: String,
}

impl<'a> Reader<'a> {
    pub fn new(topic: &'a Topic) -> Self {
        let (folder, server) = (TempDir::new().unwrap(), Server::start());
        for file in fs::read_dir(project_path("integration/docs/files")).unwrap().map(Result::unwrap) {
            let text = fs::read_to_string(file.path()).unwrap();
            let text = text.replace("TOPIC", &topic.name).replace("BROKERS", BROKERS);
            fs::write(folder.path().join(file.file_name()), text).unwrap();
        }
        let (http, grpc) = (server.url().replace("http://", ""), server.grpc_address().to_owned());
        Self { folder, topic, _first_server: server, own_server: None, http, grpc }
    }

    /// What the block prints. A block that only starts a server leaves it running, as another terminal would.
    pub fn follow(&mut self, block: &Block) -> Result<String, String> {
        match &block.gamay_calls()[..] {
            [arguments] if ["serve", "quickstart"].contains(&arguments[0].as_str()) => {
                assert_eq!(block.script.lines().count(), 1, "a server needs a block of its own: {}", block.script);
                Ok(self.start_server(arguments))
            }
            _ => self.shell(&block.script),
        }
    }

    pub fn shell(&self, script: &str) -> Result<String, String> {
        let substitutions = [
            (r"(localhost|127\.0\.0\.1):9000", self.http.clone()),
            (r"(localhost|127\.0\.0\.1):8090", self.grpc.clone()),
            (r"--kafka localhost:9092", format!("--kafka {BROKERS} --topic {}", self.topic.name)),
            (r"orders/(\d)", format!("{}/$1", self.topic.name)),
        ];
        let script = substitutions.iter().fold(script.to_owned(), |script, (shown, real)| {
            Regex::new(shown).unwrap().replace_all(&script, real).into_owned()
        });
        let output = Command::new("bash")
            .args(["-e", "-o", "pipefail", "-c", &format!("{PRELUDE}\n{script}")])
            .current_dir(&self.folder)
            .env("GAMAY", gamay().get_program())
            .env("GAMAY_SERVER", format!("http://{}", self.http))
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if output.status.success() { Ok(printed) } else { Err(printed) }
    }

    fn start_server(&mut self, arguments: &[String]) -> String {
        self.stop_server();
        let data_dir = arguments.iter().skip_while(|&word| word != "--data-dir").nth(1).map_or("demo", String::as_str);
        let (log, addresses) =
            (self.folder.path().join("log"), self.folder.path().join(data_dir).join("addresses.json"));
        let output = File::create(&log).unwrap();
        let child = gamay()
            .args(arguments)
            .current_dir(&self.folder)
            .envs([("GAMAY_HTTP", "127.0.0.1:0"), ("GAMAY_GRPC", "127.0.0.1:0"), ("GAMAY_DATA_DIR", data_dir)])
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .spawn();
        let child = self.own_server.insert(child.unwrap());
        let read = |path: &Path| fs::read_to_string(path).unwrap_or_default();
        let addresses: Value = eventually(|| {
            assert_eq!(child.try_wait().unwrap(), None, "{arguments:?} exited: {}", read(&log));
            let is_touring = arguments[0] == "quickstart" && !read(&log).contains("Ctrl-C");
            serde_json::from_str(&read(&addresses)).ok().filter(|_| !is_touring).ok_or_else(|| read(&log))
        });
        [self.http, self.grpc] = ["http", "grpc"].map(|port| addresses[port].as_str().unwrap().to_owned());
        read(&log)
    }

    fn stop_server(&mut self) {
        if let Some(mut child) = self.own_server.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.stop_server();
    }
}
