//! Real clients over TLS, with credentials: the CLI, curl, grpcurl, pinotdb and ADBC.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::startup::refusal;
use super::{ROOT_PASSWORD, assert_holds, bearer, failure, guarded, table};
use crate::clients::python;
use crate::support::{gamay, run};

/// Holds `ca`, `stranger` and `server`, which `ca` has signed, each as `.pem` and `.key`.
fn certificates() -> TempDir {
    let folder = TempDir::new().unwrap();
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    let authority = "-addext keyUsage=keyCertSign";
    for (name, rest) in [("ca", authority), ("stranger", authority), ("server", signed)] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
             -subj /CN={name} -keyout {name}.key -out {name}.pem {rest}"
        );
        run(Command::new("openssl").args(arguments.split(' ')).current_dir(&folder));
    }
    folder
}

fn path(folder: &TempDir, name: &str) -> String {
    folder.path().join(name).display().to_string()
}

#[test]
fn clients_sign_in_over_tls_and_no_other_way() {
    let folder = certificates();
    let [ca, certificate, key] = ["ca.pem", "server.pem", "server.key"].map(|name| path(&folder, name));
    let server = guarded(&["--tls-cert", &certificate, "--tls-key", &key]);
    let url = server.url().replace("http:", "https:");
    let shop = table("shop");
    for (name, content) in [("schema", shop.schema.to_string()), ("config", shop.config.to_string())] {
        fs::write(path(&folder, name), content).unwrap();
    }
    fs::write(path(&folder, "rows.csv"), "id,item\n1,tea\n").unwrap();
    let cli = |words: &str| {
        let mut command = gamay();
        command.args(words.split(' ')).current_dir(&folder).envs([("GAMAY_SERVER", &url), ("GAMAY_CA_CERT", &ca)]);
        command
    };

    run(cli("table add schema config --user root").env("GAMAY_PASSWORD", ROOT_PASSWORD));
    run(cli("import shop rows.csv").env("GAMAY_TOKEN", "writer-token"));
    assert_eq!(run(&mut cli("export shop - --format csv --user reader --password pass:wörd")), "id,item\n1,tea\n");
    assert_holds(&run(cli("sql --token reader-token").arg("SELECT item FROM shop")), "tea");
    let refusals = [
        ("table list", "give --user with --password, or --token"),
        ("table list --token unknown", "the credentials are wrong"),
        ("table list --user root", "either --user with --password"),
        ("import shop rows.csv --token reader-token", "`reader` lacks the write right on `shop`"),
        ("table drop shop --token writer-token", "lacks the admin right"),
        ("table list --token root-token --ca-cert stranger.pem", "name its authority with --ca-cert"),
        ("table list --token root-token --ca-cert schema", "holds no PEM certificates"),
        (&format!("table list --server {}", server.url()), "https://"),
    ];
    for (words, cause) in refusals {
        assert_holds(&failure(&mut cli(words)), cause);
    }

    let curl = ["-fsS", "--noproxy", "*", "--cacert", &ca, "--user", "reader:pass:wörd", &format!("{url}/tables")];
    assert_eq!(run(Command::new("curl").args(curl)), r#"{"tables":["shop"]}"#);
    let grpcurl = |transport: &[&str]| {
        let mut command = Command::new("grpcurl");
        command.args(transport).args(["-H", &format!("authorization: {}", bearer("reader"))]);
        command.args([
            "-d",
            r#"{"sql": "SELECT item FROM shop"}"#,
            server.grpc_address(),
            "gamay.v1.QueryService/Query",
        ]);
        command
    };
    assert_holds(&run(&mut grpcurl(&["-cacert", &ca])), "tea");
    failure(&mut grpcurl(&["-plaintext", "-connect-timeout", "1"]));
    run(python("signed_in.py").args([&url, server.grpc_address(), &ca, ROOT_PASSWORD]));
}

#[test]
fn an_unusable_certificate_or_key_stops_the_start() {
    let folder = certificates();
    let cases = [
        ("absent.pem", "server.key", "cannot read"),
        ("server.key", "server.key", "holds no PEM certificates"),
        ("server.pem", "server.pem", "holds no unencrypted PEM private key"),
        ("server.pem", "stranger.key", "stranger.key as the key of"),
    ];
    for (certificate, key, cause) in cases {
        assert_holds(&refusal(&["--tls-cert", &path(&folder, certificate), "--tls-key", &path(&folder, key)]), cause);
    }
    assert_holds(&refusal(&["--tls-cert", &path(&folder, "server.pem")]), "--tls-key");
}
