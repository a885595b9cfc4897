//! Reads Java's `sasl.jaas.config`: `some.LoginModule required name="value" other=value;`.

/// The options of the login module, or `None` if the text has another shape.
pub fn options(text: &str) -> Option<Vec<(&str, String)>> {
    let (_module, rest) = text.trim().split_once(char::is_whitespace)?;
    let (_flag, mut rest) = rest.trim_start().split_once(char::is_whitespace)?;
    let mut options = Vec::new();
    while !matches!(rest.trim(), "" | ";") {
        let (name, after) = rest.split_once('=')?;
        let (value, after) = value(after.trim_start())?;
        options.push((name.trim(), value));
        rest = after;
    }
    Some(options)
}

/// The value that `text` starts with, and what follows it.
fn value(text: &str) -> Option<(String, &str)> {
    let mut chars = text.chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        let (value, rest) = text.split_at(text.find([' ', '\t', '\n', ';']).unwrap_or(text.len()));
        return Some((value.to_owned(), rest));
    };
    let mut value = String::new();
    loop {
        match chars.next()? {
            '\\' => value.push(chars.next()?),
            char if char == quote => return Some((value, chars.as_str())),
            char => value.push(char),
        }
    }
}
