//! PCI addresses, which every tool spells in its own way.

/// Reads an address as nvidia-smi, lspci, sysfs or an Xid line prints it, and gives it as `0000:3b:00.0`.
pub fn pci(text: &str) -> Option<String> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.strip_prefix("pci:").unwrap_or(&text);
    let (place, function) = text.split_once('.').unwrap_or((text, "0"));
    let (domain, bus, device) = match place.split(':').collect::<Vec<_>>()[..] {
        [bus, device] => ("0", bus, device),
        [domain, bus, device] => (domain, bus, device),
        _ => return None,
    };
    let hex = |digits: &str, most: u32| {
        let is_plain = digits.len() <= 8 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        u32::from_str_radix(digits, 16).ok().filter(|&number| is_plain && number <= most)
    };
    let (domain, bus, device, function) =
        (hex(domain, u32::MAX)?, hex(bus, 0xff)?, hex(device, 0x1f)?, hex(function, 7)?);
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function}"))
}

/// One GPU as a filter takes it: the address, or else the board.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GpuName {
    pub pci: String,
    /// A UUID or a serial number.
    pub board: String,
}

pub fn gpu(text: &str) -> Result<GpuName, String> {
    match (text.trim(), pci(text)) {
        (_, Some(pci)) => Ok(GpuName { pci, ..GpuName::default() }),
        (board, None) if !board.is_empty() && !board.contains(':') => {
            Ok(GpuName { board: board.to_owned(), ..GpuName::default() })
        }
        _ => Err("expected a UUID, a serial number, or a PCI address such as 0000:3b:00.0".to_owned()),
    }
}

/// Rewrites an address in the one spelling that is stored. Any other text stays as it is.
pub fn spell_pci(text: &mut String) {
    if !is_as_stored(text)
        && let Some(address) = pci(text)
    {
        *text = address;
    }
}

/// Agents send nothing else, so this spares ingest the parsing.
fn is_as_stored(text: &str) -> bool {
    text.is_empty()
        || matches!(text.as_bytes(), [_, _, _, _, b':', _, _, b':', _, _, b'.', _])
            && !text.bytes().any(|byte| byte.is_ascii_uppercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_as_each_tool_prints_it() {
        for text in ["0000:3b:00.0", "0000:3B:00.0", "00000000:3B:00.0", " 3b:00.0", "0000:3b:00", "PCI:0000:3b:00"] {
            let mut spelled = text.to_owned();
            spell_pci(&mut spelled);
            assert_eq!((pci(text).as_deref(), &*spelled), (Some("0000:3b:00.0"), "0000:3b:00.0"), "{text}");
        }
        assert_eq!(pci("000a:1:0.1").as_deref(), Some("000a:01:00.1"));
        assert_eq!(pci("00010000:01:00.0").as_deref(), Some("10000:01:00.0"));
    }

    #[test]
    fn other_text_is_no_address() {
        for text in ["", "3b", "3g:00.0", "3b:20.0", "3b:00.8", "1:2:3:4", "+3b:00.0", "3b:.0", "GPU-3b:00", "é:00"] {
            assert_eq!(pci(text), None, "{text}");
        }
    }
}
