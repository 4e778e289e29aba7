//! Runs the README's commands in order, changing only their addresses, paths and secrets.

use std::path::Path;

use crate::drill::{reserve_port, start_handler};
use crate::harness::{App, Folder, SECRET, Server, event, eventually, finish, sign};
use crate::manual::read;

fn commands() -> Vec<String> {
    let readme = read("README.md").replace("\\\n", "");
    let blocks = readme.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let lines = blocks.flat_map(str::lines).map(|line| line.split('#').next().unwrap().trim());
    lines.filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

#[tokio::test]
async fn each_command_does_what_the_readme_says() {
    let folder = Folder::new();
    let (_reserved, port) = reserve_port();
    let app = App::start().await;
    let mut variables =
        vec![("TILLHOOK_LISTEN".to_owned(), port), ("TILLHOOK_ADMIN_LISTEN".to_owned(), "127.0.0.1:0".to_owned())];
    let mut running = None::<Server>;
    let mut ran = Vec::new();

    for line in commands() {
        let line = line.replace("whsec_…", SECRET).replace("/var/lib/tillhook/", "");
        let command = |line: &str| {
            let mut command = folder.command(line.split_whitespace().skip(1));
            command.envs(variables.clone());
            command
        };
        let to_app = |path: &str| line.replace(&format!("localhost:3000{path}"), &app.url);
        let words: Vec<_> = line.split_whitespace().collect();
        if let ["tillhook", "dev" | "serve", ..] = words[..]
            && let Some(mut earlier) = running.take()
        {
            earlier.stop().await;
        }
        match words[..] {
            // This would build everything again.
            ["cargo", "install", "--locked", "--path", path] => {
                assert!(Path::new(env!("CARGO_MANIFEST_DIR")).ends_with(path));
            }
            ["export", assignment] => {
                let (name, value) = assignment.split_once('=').unwrap();
                variables.push((name.to_owned(), value.to_owned()));
            }
            ["tillhook", "dev", "--demo"] => {
                running.insert(Server::spawn(&mut command(&line))).wait_for_line("order fulfilled").await;
            }
            ["tillhook", "dev", "--facts", _] => {
                running.insert(Server::spawn(&mut command(&to_app("/billing")))).wait_for_line("Dashboard").await;
            }
            ["tillhook", "send", ..] => {
                finish(&mut command(&line), b"").await.ok();
                let fact: serde_json::Value = serde_json::from_slice(&app.wait_for(1).await[0].body).unwrap();
                assert!(fact["type"] == "order.paid" && fact["data"]["reference"] == "42", "{fact}");
            }
            ["tillhook", "serve", ..] => {
                let mut serve = command(&to_app("/webhook"));
                let server = running.insert(Server::start(serve.env("TILLHOOK_LOG_FORMAT", "json")).await);
                let body = event().set("livemode", true).body();
                server.try_post(&body, &sign(&body, SECRET)).await.unwrap();
                eventually("the event", async || app.requests().iter().any(|got| got.body == body)).await;
            }
            ["tillhook", "drill", ..] => {
                let handler = start_handler("node", "quick-node/server.mjs").await;
                let mut drill = command(&line.replace("localhost:3000", &handler.url));
                let drilled = finish(drill.args(["--wait", "0s", "--settle", "0s", "--timeout", "100s"]), b"").await;
                assert!(drilled.code == 1 && drilled.stdout.contains("✗ duplicate"), "{drilled:#?}");
            }
            _ => panic!("teach this test to run the README's `{line}`"),
        }
        if let ["tillhook", name, ..] = words[..] {
            ran.push(name.to_owned());
        }
    }
    assert_eq!(ran, ["dev", "dev", "send", "serve", "drill"]);
}
