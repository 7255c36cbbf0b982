//! The launcher's end of the tree. It also notices nodes that have fallen silent.

use std::time::Duration;

use anyhow::Result;

use super::line::{self, ALL, Assembler};
use super::links::Links;
use super::{BEATS, Pulse};
use crate::run::message::{Order, Report, Setup};
use crate::run::signals::Signals;
use crate::run::watch::Watch;

pub struct Root {
    /// For the head, oldest first, each with the node that it is from.
    pub reports: Vec<(usize, Report)>,
    links: Links,
    assembler: Assembler,
    pulse: Pulse,
    patience: Duration,
    contacts: Vec<Contact>,
}

struct Contact {
    parent: usize,
    answered: bool,
    /// Beats since the node was last heard, or since its parent called it.
    silence: u32,
}

impl Root {
    /// Starts the tree.
    pub fn call(setup: &Setup, signals: &Signals) -> Result<Root> {
        let parent = |node| setup.route.path(node).nth(1).unwrap_or(0);
        let contact = |node| Contact { parent: parent(node), answered: node == 0, silence: 0 };
        Ok(Root {
            reports: Vec::new(),
            links: Links::open(setup, 0, signals)?,
            assembler: Assembler::default(),
            pulse: Pulse::new(setup.options.host_timeout),
            patience: setup.options.host_timeout,
            contacts: (0..setup.hosts.len()).map(contact).collect(),
        })
    }

    pub fn watch<'w>(&'w self, watch: &mut Watch<'w>) {
        self.links.watch(watch);
        watch.until((!self.links.is_empty()).then_some(self.pulse.next));
    }

    pub fn tell(&mut self, node: usize, order: &Order) {
        if !self.links.is_empty() {
            self.links.send(node, &line::encode(node, order));
            self.links.flush();
        }
    }

    pub fn tell_all(&mut self, order: &Order) {
        self.tell(ALL, order);
    }

    /// Sends and receives what it can without waiting.
    pub fn pump(&mut self) {
        self.links.flush();
        let gone = self.links.receive(|line, _| {
            let (node, contact) = (line.node, &mut self.contacts[line.node]);
            (contact.answered, contact.silence) = (true, 0);
            let garbled = |_| Some(Report::Gone { node, why: "what it sent makes no sense".into() });
            self.reports
                .extend(self.assembler.push(line).unwrap_or_else(garbled).map(|report| (node, report)));
        });
        self.reports.extend(gone.into_iter().map(|report| (0, report)));
        if self.pulse.beats() {
            self.tell_all(&Order::Beat);
            self.count_silence();
        }
    }

    pub fn close(&mut self) {
        self.links.close();
    }

    fn count_silence(&mut self) {
        for mut node in 1..self.contacts.len() {
            if !self.contacts[self.contacts[node].parent].answered {
                continue;
            }
            self.contacts[node].silence += 1;
            if self.contacts[node].silence != BEATS {
                continue;
            }
            // A node falls silent at about the same time as one that it is reached through.
            while self.contacts[self.contacts[node].parent].silence > BEATS / 2 {
                node = self.contacts[node].parent;
            }
            let said = self.links.last_words(node).filter(|_| self.contacts[node].parent == 0);
            let said = said.map_or(String::new(), |said| format!(" ({said})"));
            let why = format!("no answer for {} s{said}", self.patience.as_secs_f64());
            self.reports.push((0, Report::Gone { node, why }));
        }
    }
}
