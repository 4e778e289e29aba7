//! `tillhook dev`

use tokio::process::Command;

use crate::harness::{App, Folder, SECRET, Server, event, eventually, finish, queued};

fn dev(folder: &Folder, args: &[&str]) -> Command {
    folder.command([&["dev", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"], args].concat())
}

/// Starts `dev` and takes its addresses from the greeting. Also gives the token in the dashboard's link.
pub async fn start(command: &mut Command) -> (Server, String) {
    let mut server = Server::spawn(command);
    server.wait_for_line("--all-thin").await;
    server.url = last_word(&server, "Webhooks").await.strip_suffix("/webhooks/stripe").unwrap().to_owned();
    let link = last_word(&server, "Dashboard").await;
    let (admin_url, token) = link.split_once("/?token=").unwrap();
    server.admin_url = admin_url.to_owned();
    (server, token.to_owned())
}

async fn last_word(server: &Server, of_line_with: &str) -> String {
    server.wait_for_line(of_line_with).await.split_whitespace().last().unwrap().to_owned()
}

#[tokio::test]
async fn the_demo_needs_no_config_and_fulfils_a_repeated_order_once() {
    let folder = Folder::new();
    let (mut server, _) = start(&mut dev(&folder, &["--demo"])).await;
    server.wait_for_line("access ended").await;
    let updates = |server: &Server| server.output().rsplit("Access stays ended").next().unwrap().to_owned();
    eventually("the older update", async || updates(&server).contains("customer.subscription.updated")).await;
    server.stop().await;

    let output = server.output();
    let count = |words: &[&str]| output.lines().filter(|line| words.iter().all(|word| line.contains(word))).count();
    assert_eq!(count(&["event stored", "checkout.session.completed"]), 3, "{output}");
    assert_eq!(count(&["duplicate dropped"]), 1, "{output}");
    assert_eq!(count(&["order fulfilled"]), 1, "{output}");
    assert_eq!(count(&["order fulfilled", "order-1"]), 1, "{output}");
    assert_eq!(count(&["receipt sent", "user-1"]), 2, "{output}");
    assert!(output.rfind("access granted") < output.find("access ended"), "{output}");
    assert!(!output.contains('\u{1b}'), "colours are for terminals");
    assert!(!folder.path(".tillhook/store.db").exists(), "the demo keeps to its own database");
}

#[tokio::test]
async fn the_printed_send_command_and_secrets_work_and_last_across_restarts() {
    let folder = Folder::new();
    let app = App::start().await;
    let (mut server, token) = start(&mut dev(&folder, &["--forward", &app.url])).await;
    let send = server.wait_for_line("tillhook send").await;
    assert!(folder.run(send.trim().strip_prefix("tillhook").unwrap()).await.ok().contains("200 queued"));

    let secret = last_word(&server, "STRIPE_WEBHOOK_SECRET=whsec_").await;
    let forwarded = &app.wait_for(1).await[0];
    let mut verify = Folder::new().command(["verify", "--header", forwarded.header("stripe-signature")]);
    let (name, value) = secret.split_once('=').unwrap();
    finish(verify.current_dir("/").env(name, value), &forwarded.body).await.ok();
    assert_eq!(server.get_as(&token, "/v1/status").await.0, 200);
    server.wait_for_line("delivered").await;
    server.stop().await;

    let (again, same_token) = start(&mut dev(&folder, &[])).await;
    assert_eq!((last_word(&again, "STRIPE_WEBHOOK_SECRET=whsec_").await, same_token), (secret, token));
    assert_eq!(folder.read(".tillhook/.gitignore"), "*\n");
}

#[tokio::test]
async fn a_given_secret_is_used_and_not_shown_and_send_works_without_it() {
    let folder = Folder::new();
    let (server, _) = start(dev(&folder, &[]).env("STRIPE_WEBHOOK_SECRET", SECRET)).await;
    assert_eq!(server.post(&event().body()).await, queued());
    folder.run(&format!("send invoice.paid --url {}/webhooks/stripe", server.url)).await.ok();
    assert!(!server.output().contains(SECRET));
    let listen = format!("stripe listen --all-snapshot --forward-to {}/webhooks/stripe", server.url);
    assert!(server.output().contains(&listen));
}

#[tokio::test]
async fn dev_refuses_live_mode() {
    let folder = Folder::new();
    finish(&mut dev(&folder, &["--mode", "live"]), b"").await.assert_failed(2, &["tillhook serve"]);
}

#[tokio::test]
async fn check_takes_the_secrets_that_dev_made_but_never_for_a_live_source() {
    let folder = Folder::new();
    let source = |mode| format!("[sources.stripe]\nmode = '{mode}'\nsecrets = ['${{STRIPE_WEBHOOK_SECRET}}']");
    let unset = "STRIPE_WEBHOOK_SECRET is not set";
    folder.write("tillhook.toml", source("test"));
    folder.run("check").await.assert_failed(2, &[unset]);

    let _server = start(&mut dev(&folder, &[])).await;
    let checked = folder.run("check").await;
    assert!(checked.ok().lines().any(|line| line.starts_with("warning") && line.contains(unset)), "{checked:#?}");

    folder.write("tillhook.toml", source("live"));
    folder.run("check --database live.db").await.assert_failed(2, &[unset]);
}
