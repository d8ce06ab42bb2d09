//! The terminal, for as long as `lnet top` has it.

use std::{
    io::{self, Write},
    time::Duration,
};

use crossterm::{
    cursor::{Hide, MoveTo, Show},
    event::{self, Event, KeyCode, KeyModifiers},
    execute, queue,
    style::{Print, Stylize},
    terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen},
};
use lnet_server::top::{Style, View};

pub(super) struct Screen {
    /// The peers that have been scrolled out at the top.
    skipped: usize,
    /// How many peers there was room for.
    page: usize,
}

#[derive(PartialEq)]
pub(super) enum Input {
    Nothing,
    Redraw,
    Quit,
}

impl Screen {
    pub(super) fn open() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let this = Self { skipped: 0, page: 1 };
        execute!(io::stdout(), EnterAlternateScreen, Hide).map(|()| this)
    }

    /// `trouble` says why `view` is no longer current.
    pub(super) fn draw(&mut self, view: &View, trouble: Option<&str>) -> io::Result<()> {
        let (width, height) = terminal::size()?;
        let [mut lines, peers] = view.lines();
        self.page = usize::from(height).saturating_sub(lines.len() + 1).max(1);
        self.skipped = self.skipped.min(peers.len().saturating_sub(self.page));
        let (count, last) = (peers.len(), peers.len().min(self.skipped + self.page));
        lines.extend(peers.into_iter().skip(self.skipped).take(self.page));
        lines.resize(usize::from(height).saturating_sub(1), (String::new(), Style::Plain));
        lines.push(match trouble {
            Some(trouble) => (trouble.into(), Style::Trouble),
            None if count > self.page => {
                let first = self.skipped + 1;
                (
                    format!("{first} to {last} of {count} peers. The arrows scroll, and q quits."),
                    Style::Plain,
                )
            }
            None => ("q quits.".into(), Style::Plain),
        });
        let mut out = Vec::new();
        for (row, (line, style)) in (0..height).zip(lines) {
            let line: String = line.chars().take(width.into()).collect();
            let line = match style {
                Style::Plain => line.stylize(),
                Style::Heading => line.bold(),
                Style::Trouble => line.red(),
            };
            queue!(out, MoveTo(0, row), Clear(ClearType::CurrentLine), Print(line))?;
        }
        io::stdout().write_all(&out).and_then(|()| io::stdout().flush())
    }

    /// Acts on the next key, if one has been pressed.
    pub(super) fn poll(&mut self) -> io::Result<Input> {
        if !event::poll(Duration::ZERO)? {
            return Ok(Input::Nothing);
        }
        let Event::Key(key) = event::read()? else { return Ok(Input::Redraw) };
        self.skipped = match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(Input::Quit),
            KeyCode::Char('q') | KeyCode::Esc => return Ok(Input::Quit),
            KeyCode::Down => self.skipped + 1,
            KeyCode::Up => self.skipped.saturating_sub(1),
            KeyCode::PageDown => self.skipped + self.page,
            KeyCode::PageUp => self.skipped.saturating_sub(self.page),
            _ => self.skipped,
        };
        Ok(Input::Redraw)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
