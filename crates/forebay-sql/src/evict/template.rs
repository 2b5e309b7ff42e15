//! Text with `{column}` in it. `{{` and `}}` are braces.

use forebay::Error;

/// Longer than any key or lookup that a person writes.
const MAX_BYTES: usize = 16 << 10;

/// Fixed text, with a slot between each two pieces of it.
#[derive(Debug, PartialEq)]
pub(super) struct Template<S> {
    pub(super) start: String,
    /// Each slot, and the text that follows it.
    pub(super) slots: Vec<(S, String)>,
}

impl Template<String> {
    /// The slots are the names between the braces.
    pub(super) fn parse(text: &str) -> Result<Self, Error> {
        if !(1..=MAX_BYTES).contains(&text.len()) {
            return Err(Error::config(format!("a key or a lookup must have 1 to {MAX_BYTES} bytes")));
        }
        let (mut template, mut rest) = (Self { start: String::new(), slots: Vec::new() }, text);
        loop {
            let fixed = template.slots.last_mut().map_or(&mut template.start, |(_, after)| after);
            let (plain, braced) = rest.split_at(rest.find(['{', '}']).unwrap_or(rest.len()));
            fixed.push_str(plain);
            if braced.is_empty() {
                return Ok(template);
            }
            if braced.starts_with("{{") || braced.starts_with("}}") {
                fixed.push_str(&braced[..1]);
                rest = &braced[2..];
                continue;
            }
            let slot = braced.strip_prefix('{').and_then(|inner| inner.split_once('}'));
            let (name, after) = slot.filter(|(name, _)| !name.is_empty() && !name.contains('{')).ok_or_else(|| {
                Error::config(format!(
                    "a brace in {text:?} is out of place: write {{column}} for a value, and {{{{ or }}}} for a brace"
                ))
            })?;
            template.slots.push((name.to_owned(), String::new()));
            rest = after;
        }
    }

    pub(super) fn resolve<S>(
        self,
        mut find: impl FnMut(&str) -> Result<S, Error>,
    ) -> Result<Template<S>, Error> {
        let slots = self.slots.into_iter().map(|(name, after)| Ok((find(&name)?, after)));
        Ok(Template { start: self.start, slots: slots.collect::<Result<_, Error>>()? })
    }
}

impl<S> Template<S> {
    /// `None` if any slot has no value.
    pub(super) fn fill<T: AsRef<str>>(&self, mut value: impl FnMut(&S) -> Option<T>) -> Option<String> {
        let add = |text: String, (slot, after): &(S, String)| Some(text + value(slot)?.as_ref() + after);
        self.slots.iter().try_fold(self.start.clone(), add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shouted(text: &str) -> Option<String> {
        Template::parse(text).ok()?.fill(|name| Some(name.to_uppercase()))
    }

    #[test]
    fn braces_hold_names_unless_doubled() {
        assert_eq!(shouted("user:{id}:{名 a}").unwrap(), "user:ID:名 A");
        assert_eq!(shouted("{{{id}}}:{{x}}").unwrap(), "{ID}:{x}");
        for wrong in ["", "a{", "a}", "{}", "{a{b}", "{a}}", "{{a}"] {
            assert_eq!(shouted(wrong), None, "{wrong}");
        }
    }

    proptest! {
        #[test]
        fn any_text_can_be_written_and_a_value_is_never_a_template(text in "[{}aé*]{0,12}") {
            let escaped = text.replace('{', "{{").replace('}', "}}");
            let template = Template::parse(&format!("{escaped}{{id}}{escaped}")).unwrap();
            prop_assert_eq!(template.fill(|_| Some(&text)), Some(text.repeat(3)));
            let _ = Template::parse(&text);
        }
    }
}
