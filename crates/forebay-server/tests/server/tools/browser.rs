//! Headless Chromium, driven through ChromeDriver.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use forebay_testkit::{Process, eventually, free_port};
use serde_json::{Value, json};

/// Chromium is to talk to nothing but the page.
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --hide-scrollbars";

pub(super) struct Browser {
    client: reqwest::Client,
    session: String,
    _driver: Process,
}

impl Browser {
    pub(super) async fn open(url: &str) -> Self {
        let (driver, port) = (Process::new(), free_port());
        driver.start(
            Command::new("chromedriver").arg(format!("--port={port}")).env("TMPDIR", driver.directory()),
        );
        driver.wait_until_ready("chromedriver", || driver.log().contains("started successfully"));
        let mut flags: Vec<_> = FLAGS.split(' ').collect();
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        #[allow(deprecated, reason = "ring builds with no tool beyond a C compiler")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut browser =
            Self { client, session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let wanted =
            json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } })).await;
        browser.session += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.post("/window/rect", json!({ "width": 1200, "height": 1060 })).await;
        browser.post("/url", json!({ "url": url })).await;
        browser
    }

    async fn post(&self, path: &str, body: Value) -> Value {
        let response = self.client.post(format!("{}{path}", self.session)).json(&body).send().await.unwrap();
        let (status, mut answer) = (response.status(), response.json::<Value>().await.unwrap());
        assert!(status.is_success(), "{path}: {answer}");
        answer["value"].take()
    }

    async fn element(&self, selector: &str) -> String {
        let found = self.post("/element", json!({ "using": "css selector", "value": selector })).await;
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    pub(super) async fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    pub(super) async fn fill(&self, selector: &str, text: &str) {
        let element = self.element(selector).await;
        self.post(&format!("{element}/clear"), json!({})).await;
        self.post(&format!("{element}/value"), json!({ "text": text })).await;
    }

    /// The text of each visible element that matches.
    pub(super) async fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.textContent)";
        serde_json::from_value(
            self.post("/execute/sync", json!({ "script": script, "args": [selector] })).await,
        )
        .unwrap()
    }

    pub(super) async fn shows(&self, selector: &str, part: &str) {
        let is_shown = || async { self.texts(selector).await.iter().any(|text| text.contains(part)) };
        eventually(&format!("{part:?} in {selector}"), is_shown).await;
    }

    /// What the console has had since the last call, where a breach of the page's policy would show.
    pub(super) async fn console(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" })).await
    }

    pub(super) async fn screenshot(&self) -> Vec<u8> {
        let shot =
            self.post("/goog/cdp/execute", json!({ "cmd": "Page.captureScreenshot", "params": {} })).await;
        BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }
}
