//! What `gamay serve` refuses to start with.

use std::fs;
use std::net::TcpListener;

use tempfile::TempDir;

use super::{assert_holds, failure};
use crate::support::gamay;

/// The error of a start that must fail before it touches the data directory.
#[track_caller]
pub fn refusal(flags: &[&str]) -> String {
    // `--http` is bound first, so a start that is wrongly let through ends there, and listens nowhere.
    let (home, taken) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (data_dir, http) = (home.path().join("data"), taken.local_addr().unwrap().to_string());
    let error = failure(gamay().args(["serve", "--http", &http, "--data-dir"]).arg(&data_dir).args(flags));
    assert!(!data_dir.exists());
    error
}

#[test]
fn an_address_beyond_loopback_needs_credentials_or_consent() {
    let home = TempDir::new().unwrap();
    let file = home.path().join("users.yaml");
    fs::write(&file, "users: [{name: a, token: b}]").unwrap();
    for address in ["0.0.0.0:0", "[::]:0"] {
        let error = refusal(&["--grpc", address]);
        assert_holds(&error, &format!("`--grpc {address}` is not a loopback address"));
        assert_holds(&error, "--credentials FILE, or --open");
        assert_holds(&refusal(&["--grpc", address, "--open"]), "choose another with --http");
        assert_holds(&refusal(&["--grpc", address, "--credentials", file.to_str().unwrap()]), "without TLS");
    }

    // The port is taken, so this cannot be bound either.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let everywhere = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    for command in ["serve", "quickstart"] {
        let error = failure(gamay().args([command, "--http", &everywhere, "--data-dir"]).arg(home.path()));
        assert_holds(&error, &format!("`--http {everywhere}` is not a loopback address"));
    }
}

#[test]
fn a_bad_credentials_file_is_named_without_its_secrets() {
    let home = TempDir::new().unwrap();
    let file = home.path().join("users.yaml");
    let flags = ["--credentials", file.to_str().unwrap()];
    assert_holds(&refusal(&flags), "users.yaml");
    let cases = [
        ("users: []", "no users"),
        ("hunter2", "line 1"),
        ("users:\n- name: a\n  password hunter2: b", "line 3"),
        ("users:\n- name: a\n  token: b\n  read: hunter2", "line 4"),
        ("users: [{name: a}]", "user `a`: give a `password` or a `token`"),
        ("users: [{name: a, password: ''}]", "the password is empty"),
        ("users: [{name: a, password: '${GAMAY_TEST_UNSET}'}]", "no environment variable `GAMAY_TEST_UNSET`"),
        ("users: [{name: a, token: hunter2 b}]", "without spaces"),
        ("users: [{name: 'a:hunter2', token: b}]", "have a `:`"),
        ("users: [{name: a, token: b}, {name: a, token: c}]", "two users `a`"),
        ("users: [{name: a, token: hunter2}, {name: b, token: hunter2}]", "another user's token"),
        ("users: [{name: a, token: b, read: [shop_OFFLINE]}]", "write `shop`"),
        ("users: [{name: a, token: b, read: [shop*]}]", "`shop*` is not a table's name"),
    ];
    for (content, cause) in cases {
        fs::write(&file, content).unwrap();
        let error = refusal(&flags);
        assert_holds(&error, cause);
        assert!(!error.contains("hunter2"), "{error}");
    }
}
