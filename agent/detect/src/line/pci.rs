//! PCI addresses as drivers print them.

use super::cursor::Cursor;

/// The first PCI address in a line, as domain, bus, device and function in one number.
pub fn pci(line: &str) -> Option<u64> {
    let bytes = line.as_bytes();
    memchr::memchr_iter(b':', bytes).find_map(|colon| {
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let first = line
            .get(colon.checked_sub(4)?..colon)
            .filter(|first| first.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        let mut cursor = Cursor(&line[colon + 1..]);
        let second = hex(Some(cursor.hex()).filter(|digits| digits.len() == 2)?)?;
        if cursor.skip(")") && line[..colon - 4].ends_with("Xid (") {
            // The oldest drivers print only bus and device.
            return Some((hex(first)? & 0xff) << 16 | second << 8);
        }
        cursor.expect(":")?;
        let device = hex(Some(cursor.hex()).filter(|digits| digits.len() == 2)?)?;
        let function = cursor.expect(".").and_then(|()| cursor.fixed(1)).unwrap_or(0);
        // A date and time joined by a colon look alike, but for what follows.
        let is_time = cursor.skip(":") && cursor.peek().is_some_and(|byte| byte.is_ascii_digit());
        (!is_time).then_some(hex(first)? << 24 | second << 16 | device << 8 | u64::from(function))
    })
}

pub fn pci_name(pci: u64) -> String {
    let mut name = String::with_capacity(12);
    for (shift, digits, after) in [(24, 4, ":"), (16, 2, ":"), (8, 2, "."), (0, 1, "")] {
        name.extend(hex_digits(pci >> shift, digits));
        name.push_str(after);
    }
    name
}

/// The lowest `count` digits. `format!` takes ten times as long, and a fault has several such names.
pub fn hex_digits(number: u64, count: usize) -> impl Iterator<Item = char> {
    (0..count).rev().map(move |digit| b"0123456789abcdef"[(number >> (4 * digit) & 15) as usize].into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_is_written_alike() {
        for (line, address) in [
            ("Xid (PCI:0002:3B:00 GPU-I:05): 31", "0002:3b:00.0"),
            ("Xid (0003:00): 8", "0000:03:00.0"),
            ("10:00:00 amdgpu 0000:c1:00.1: x", "0000:c1:00.1"),
        ] {
            assert_eq!(pci(line).map(pci_name).as_deref(), Some(address));
        }
    }
}
