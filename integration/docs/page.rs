//! Finds the shell blocks of a Markdown page.

/// A block fenced as `sh` runs. Words after that mark it, and do not show on the rendered page.
pub struct Block {
    pub line: usize,
    pub script: String,
    /// Not if it is fenced as `sh norun`: an install, a benchmark, or a command that needs another machine.
    pub runs: bool,
    /// Lines that it must print, from a block fenced as `text output` after it.
    pub output: String,
}

pub fn blocks(page: &str) -> Vec<Block> {
    let (mut lines, mut blocks) = ((1..).zip(page.lines()), Vec::new());
    while let Some((line, text)) = lines.next() {
        let Some((indent, info)) = text.split_once("```").filter(|(indent, _)| indent.trim().is_empty()) else {
            continue;
        };
        let body = lines.by_ref().map(|(_, text)| text.strip_prefix(indent).unwrap_or(text));
        let body = body.take_while(|&text| text != "```").collect::<Vec<_>>().join("\n");
        match info {
            "sh" | "sh norun" => blocks.push(Block { line, script: body, runs: info == "sh", output: String::new() }),
            "text output" => blocks.last_mut().expect("output follows a command").output = body,
            other => assert!(
                !["sh ", "bash", "shell", "console"].iter().any(|shell| other.starts_with(shell)),
                "line {line}: fence commands as `sh` or `sh norun`, not as `{other}`"
            ),
        }
    }
    blocks
}

impl Block {
    /// The arguments of each call of `gamay`.
    pub fn gamay_calls(&self) -> Vec<Vec<String>> {
        let (mut calls, mut statement) = (Vec::new(), String::new());
        for line in self.script.replace("\\\n", " ").lines() {
            statement = statement + line + "\n";
            // An open quote goes on in the next line.
            let Some(words) = shlex::split(&statement) else { continue };
            statement.clear();
            for command in words.split(|word| ["|", "||", "&", "&&", ";"].contains(&word.as_str())) {
                let mut words = command.iter().skip_while(|word| word.contains('='));
                if words.next().is_some_and(|program| program == "gamay") {
                    calls.push(words.take_while(|word| !word.starts_with(['<', '>'])).cloned().collect());
                }
            }
        }
        calls
    }
}
