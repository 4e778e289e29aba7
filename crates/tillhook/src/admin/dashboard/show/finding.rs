//! One thing that a person should know, and what they can do about it.

use maud::{Markup, Render, html};

use super::Tone;

pub struct Finding {
    pub tone: Tone,
    pub title: String,
    pub text: Markup,
    /// A button or a link, if there is one.
    remedy: Markup,
}

impl Finding {
    pub fn new(tone: Tone, title: impl Into<String>, paragraph: impl Render) -> Self {
        Self { tone, title: title.into(), text: html! { p { (paragraph) } }, remedy: html! {} }
    }

    pub fn followed_by(self, paragraphs: Markup) -> Self {
        Self { text: html! { (self.text) (paragraphs) }, ..self }
    }

    pub fn with_button(self, remedy: Markup) -> Self {
        Self { remedy, ..self }
    }

    pub fn with_link(self, label: &str, address: &str) -> Self {
        self.with_button(html! { a.button href=(address) { (label) } })
    }
}

impl Render for Finding {
    fn render(&self) -> Markup {
        html! {
            section class={ "finding " (self.tone.class()) } { div { h2 { (self.title) } (self.text) } (self.remedy) }
        }
    }
}
