//! NVIDIA's fault codes. A fault's `xid` holds a GPU's Xid, or an NVSwitch's SXid.

/// SXids have five digits.
pub fn is_of_a_switch(xid: Option<u32>) -> bool {
    xid.is_some_and(|code| code >= 10_000)
}

/// As in "Xid 79" and "SXid 24007".
pub fn name(xid: u32) -> String {
    format!("{} {xid}", if is_of_a_switch(Some(xid)) { "SXid" } else { "Xid" })
}
