//! Measures the nesting of YAML's flow collections, `[…]` and `{…}`, in linear time.
//!
//! The YAML parser takes time quadratic in that depth, and has no limit on it, so the depth must be known first.

/// The maximum depth. A bracket in a comment or a scalar is not counted.
pub fn measure_flow_depth(text: &str) -> usize {
    let (mut depth, mut max_depth) = (0, 0);
    let mut open_quote = None;
    // The indentation of the line that starts the current block scalar, with `|` or `>`.
    let mut block_scalar_indent = None;
    for line in text.split(['\n', '\r']).filter(|line| !line.trim().is_empty()) {
        let indent = line.len() - line.trim_start_matches(' ').len();
        if block_scalar_indent.is_some_and(|block_indent| indent > block_indent) {
            continue;
        }
        block_scalar_indent = None;
        let mut is_in_plain_scalar = false;
        let mut bytes = line.bytes().peekable();
        while let Some(byte) = bytes.next() {
            let ends_word = bytes.peek().is_none_or(u8::is_ascii_whitespace);
            match byte {
                b'\\' if open_quote == Some(b'"') => _ = bytes.next(),
                _ if open_quote.is_some() => _ = open_quote.take_if(|quote| *quote == byte),
                b' ' | b'\t' => is_in_plain_scalar &= bytes.peek() != Some(&b'#'),
                b':' if ends_word => is_in_plain_scalar = false,
                b'[' | b'{' if depth > 0 || !is_in_plain_scalar => (depth, is_in_plain_scalar) = (depth + 1, false),
                b']' | b'}' if depth > 0 => (depth, is_in_plain_scalar) = (depth - 1, false),
                b',' if depth > 0 => is_in_plain_scalar = false,
                _ if is_in_plain_scalar => {}
                b'#' => break,
                b'\'' | b'"' => open_quote = Some(byte),
                b'|' | b'>' if depth == 0 => block_scalar_indent = Some(indent),
                // An anchor or a tag, which precedes a value.
                b'&' | b'!' => while bytes.next_if(|byte| !b" \t[]{},".contains(byte)).is_some() {},
                b'-' | b'?' | b':' => {}
                _ => is_in_plain_scalar = true,
            }
            max_depth = max_depth.max(depth);
        }
    }
    max_depth
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_brackets_of_collections_are_counted() {
        for (text, expected) in [
            ("# window [0, 5)\na: 1 # it's [[\nb: [1]", 1),
            ("a: '[[''['\nb: \"\\\"[[\n  [[\"\nc: {}", 1),
            ("a: in [0, 5) or {[\nb: it's\nc: [[]]", 2),
            ("a: |\n  [[[\n\n  '\nb: [1]", 1),
            ("a: [\"]\", [']', &b [c#d, # ]\n{\"e\":[]}]]]", 5),
            ("--- [[1]]", 2),
        ] {
            assert_eq!(measure_flow_depth(text), expected, "{text}");
        }
    }
}
