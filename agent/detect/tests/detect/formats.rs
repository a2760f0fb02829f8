//! However a log was saved, it gives the faults of its clean text.

use std::io::Write;

use faultline_proto::Fault;
use serde_json::json;

use crate::{JOB, KERNEL, found, prefixed, scan};

const MICROS: &str = "1772359200000000";

/// What does not depend on where and how the lines were stored.
fn essence(faults: Vec<Fault>) -> Vec<String> {
    let essence = |fault: Fault| {
        let Fault { kind, vendor, xid, pci, rank, count, fingerprint, frames, .. } = fault;
        format!("{kind} {vendor} {xid:?} {pci} {rank:?} {count} {fingerprint} {frames:?}")
    };
    faults.into_iter().map(essence).collect()
}

#[track_caller]
fn assert_same<T: AsRef<[u8]>>(save: impl Fn(&str) -> T) {
    for log in [JOB, KERNEL] {
        assert_eq!(essence(scan(save(log))), essence(scan(log)));
    }
}

fn each_line(log: &str, write: impl Fn(&str) -> String) -> String {
    log.lines().map(|line| write(line) + "\n").collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
}

#[test]
fn line_ends_and_encodings() {
    assert_same(|log| log.replace('\n', "\r\n"));
    assert_same(|log| log.replace('\n', "\r"));
    assert_same(|log| log.trim_end().to_owned());
    assert_same(|log| log.replace("  ", "\u{a0}\u{a0}"));
    assert_same(|log| format!("\u{feff}{log}"));
    assert_same(|log| [b"caf\xe9 \xff\0\n", log.as_bytes(), b"\xc3"].concat());
    assert_same(|log| format!("\u{feff}🚀\n{log}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_same(|log| format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    let unmarked: Vec<u8> = JOB.encode_utf16().flat_map(u16::to_be_bytes).collect();
    assert!(found(&unmarked).unwrap_err().to_string().contains("iconv -f UTF-16BE"));
}

#[test]
fn compression_in_one_part_or_several() {
    for pack in [gzip, zstd] {
        assert_same(|log| pack(log.as_bytes()));
        assert_same(|log| log.as_bytes().chunks(300).flat_map(pack).collect::<Vec<_>>());
        assert!(found(pack(JOB.as_bytes()).split_at(100).0).is_err(), "a truncated file is an error");
    }
    assert!(found(b"\xfd7zXZ\0...").unwrap_err().to_string().contains("xz -dc"));
}

#[test]
fn colours_and_progress_bars() {
    assert_same(|log| each_line(log, |line| format!("\x1b[31m{}\x1b[0m", line.replace(' ', "\x1b[0m \x1b[1;33m"))));
    assert_same(|log| prefixed("#033[36m", log));
    assert_same(|log| prefixed("\r 40%|████      | 4/10 [00:01<00:02]\r", log));
}

#[test]
fn container_logs_and_json_lines() {
    let time = "2026-03-01T10:00:00.000000001Z";
    assert_same(|log| prefixed(&format!("{time} stderr F "), log));
    assert_same(|log| {
        each_line(log, |line| format!("{time} stderr P {}\n{time} stderr F {}", &line[..20], &line[20..]))
    });
    assert_same(|log| {
        each_line(log, |line| json!({"log": format!("{line}\n"), "stream": "stderr", "time": time}).to_string())
    });
    assert_same(|log| json!({"level": "error", "error": {"trace": log}}).to_string());
    assert_same(|log| format!("Mar  1 10:00:00 gpu7 train[7]: {}", log.replace('\n', "#012")));
    assert_same(|log| format!("worker failed: {}", json!(format!("\n{log}"))));
}

#[test]
fn every_output_mode_of_journalctl() {
    let short = [
        "Mar 01 10:00:00",
        "2026-03-01T10:00:00+00:00",
        "Sun 2026-03-01 10:00:00 UTC",
        "[   12.000000]",
        "1772359200.000000",
    ];
    for time in short {
        assert_same(|log| prefixed(&format!("{time} gpu7 train[7]: "), log));
    }
    let entry = |message| json!({"__REALTIME_TIMESTAMP": MICROS, "_HOSTNAME": "gpu7", "MESSAGE": message});
    assert_same(|log| each_line(log, |line| entry(json!(line)).to_string()));
    assert_same(|log| each_line(log, |line| entry(json!(line.as_bytes())).to_string()));
    assert_same(|log| each_line(log, |line| format!("\x1e{}", entry(json!(line)))));
    assert_same(|log| each_line(log, |line| format!("data: {}\n", entry(json!(line)))));

    let export = |line: &str| format!("__CURSOR=s=1\n__REALTIME_TIMESTAMP={MICROS}\nMESSAGE={line}\n_HOSTNAME=gpu7\n");
    let verbose =
        |line: &str| format!("Sun 2026-03-01 10:00:00.000000 UTC [s=1;i=2]\n    MESSAGE={line}\n    _HOSTNAME=gpu7");
    let pretty = |line: &str| {
        format!(
            "{{\n\t\"MESSAGE\" : {},\n\t\"_HOSTNAME\" : \"gpu7\",\n\t\"__REALTIME_TIMESTAMP\" : \"{MICROS}\"\n}}",
            json!(line)
        )
    };
    for mode in [&export as &dyn Fn(&str) -> String, &verbose, &pretty] {
        assert_same(|log| each_line(log, mode));
        let fault = scan(each_line(KERNEL, mode)).remove(0);
        assert_eq!((fault.node.as_str(), fault.at().to_string().as_str()), ("gpu7", "2026-03-01T10:00:00Z"));
    }
    assert_same(|log| {
        [b"__CURSOR=s=1\nMESSAGE\n", &(log.len() as u64).to_le_bytes()[..], log.as_bytes(), b"\n\n"].concat()
    });
}

#[test]
fn an_overlong_field_of_an_export_hides_nothing_after_it() {
    let long = "x".repeat(3 << 19);
    let log = format!("__CURSOR=s=1\nNOTE={long}\n\n__CURSOR=s=2\nMESSAGE=CUDA error: misaligned address\n");
    assert_eq!(scan(log).len(), 1);
}

#[test]
fn a_fault_is_found_wherever_it_falls_in_a_long_line() {
    for padding in (15_800..16_420).step_by(9).chain([100_000]) {
        let faults = scan(format!("{} CUDA error: misaligned address {}\n", "=".repeat(padding), "-".repeat(40_000)));
        assert_eq!(
            faults.iter().map(|fault| (fault.count, fault.code.as_str())).collect::<Vec<_>>(),
            [(1, "cudaErrorMisalignedAddress")]
        );
        assert!(faults[0].excerpt.ends_with("-…"), "a cut is marked");
    }
}
