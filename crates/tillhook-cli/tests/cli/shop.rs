//! The example shop and its guide, with a real server. `scripts/test-packages` runs the example's own test.

use tokio::process::Command;

use crate::drill::reserve_port;
use crate::harness::{FACTS_SECRET, Folder, SECRET, Server, TOKEN, eventually, finish};
use crate::manual::{ROOT, blocks, read, transcript};

const GUIDE: &str = "docs/shop.md";
const EXAMPLE: &str = "examples/shop-node";

#[test]
fn the_guide_has_the_examples_code() {
    let files = ["billing.mjs", "server.mjs", "billing.test.mjs"];
    assert_eq!(blocks(GUIDE, "js"), files.map(|file| read(format!("{EXAMPLE}/{file}"))));
}

#[tokio::test]
async fn the_guides_commands_print_what_it_shows() {
    let folder = Folder::new();
    let (_reserved, admin_port) = reserve_port();
    let variables = [("TILLHOOK_FACTS_SECRET", FACTS_SECRET), ("TILLHOOK_READ_TOKEN", "the-read-token-of-the-tests")];
    let mut app = Command::new("node");
    app.arg(format!("{ROOT}/{EXAMPLE}/server.mjs")).current_dir(folder.path("")).envs(variables);
    let app = Server::spawn(app.env("PORT", "0").env("TILLHOOK_ADMIN_URL", format!("http://127.0.0.1:{admin_port}")));
    let app_url = app.wait_for_line("Listening on ").await.replace("Listening on ", "");

    let facts = format!("--facts={app_url}/billing");
    let mut serve = folder.command(["serve", &facts, "--log-format=json", "--listen=0", "--admin-listen", &admin_port]);
    let source = [("TILLHOOK_MODE", "test"), ("STRIPE_WEBHOOK_SECRET", SECRET)];
    let server = Server::start(serve.envs(variables).envs(source).env("TILLHOOK_ADMIN_TOKEN", TOKEN)).await;

    let steps = transcript(GUIDE);
    assert!(steps.len() > 2, "{steps:?}");
    for (command, shown) in steps {
        let line = command.replace("localhost:3000", &app_url).replace("npx tillhook ", "\"$0\" ");
        let mut shell = Command::new("sh");
        shell.args(["-ec", &line, env!("CARGO_BIN_EXE_tillhook")]).current_dir(folder.path(""));
        shell.envs(source).envs([("TILLHOOK_LISTEN", server.address()), ("no_proxy", "*")]);
        let finished = finish(&mut shell, b"").await;
        let printed = finished.ok();
        assert!(shown.is_empty() || printed == shown, "{command} printed {printed}");
        eventually("all the work", async || {
            let status = server.get("/v1/status").await;
            status["unapplied"] == 0 && status["deliveries"]["waiting"] == 0
        })
        .await;
    }
}
