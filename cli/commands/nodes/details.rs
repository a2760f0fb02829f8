//! One node in full, with its GPUs' latest readings.

use std::{collections::BTreeMap, io};

use faultline_proto::{GpuSample, ListGpuMetricsRequest, SourceState, SourceStatus, client::Connection};

use super::Record;
use crate::output::{self, Cell, Column, Format, Table, Tone, pairs, units};

pub async fn show(connection: &Connection, record: &mut Record, format: Format) -> anyhow::Result<()> {
    // A store that cannot count its faults has no readings to give.
    if record.recent_faults.is_some() {
        let request = ListGpuMetricsRequest { node: record.state.node.clone(), latest: true, ..Default::default() };
        let samples = connection.query().list_gpu_metrics(request).await?.into_inner().samples;
        let is_pulled = |sample: &GpuSample| {
            let mut listed = record.state.gpus.iter().filter(|gpu| gpu.pci == sample.pci);
            !sample.gpu_uuid.is_empty() && listed.any(|gpu| !gpu.uuid.is_empty() && gpu.uuid != sample.gpu_uuid)
        };
        let latest = samples.into_iter().filter(|sample| !is_pulled(sample)).map(|it| (it.pci.clone(), it));
        record.readings = BTreeMap::from_iter(latest).into_values().collect();
    }
    Ok(if format == Format::Json { output::json(record) } else { print(record) }?)
}

fn print(record: &Record) -> io::Result<()> {
    let state = &record.state;
    let title = format!("{}{}", state.node, if state.simulated { " (simulated)" } else { "" });
    output::line(Cell::from(title).tone(Tone::Strong))?;
    output::facts([
        ("Status", record.status_cell()),
        ("Because", Cell::from(&record.reason)),
        ("Storage outage", record.storage_outages.join(", ").into()),
        ("Maintenance until", Cell::time(record.maintenance_until)),
        ("Last seen", Cell::ago(state.time)),
        ("GPUs", Cell::maybe(state.gpu_count.map(|count| format!("{count} {}", state.gpu_model)))),
        ("Driver", Cell::from(&state.driver_version)),
        ("Kernel", Cell::from(&state.kernel_release)),
        ("Agent", Cell::from(&state.agent_version)),
        ("Labels", pairs(&state.labels).into()),
        ("Faults in 24h", Cell::maybe(record.recent_faults)),
    ])?;
    if !record.needs.is_empty() {
        output::heading("Needs action")?;
        let [part, action, since, fault, reason] = ["part", "action", "since", "fault", "reason"].map(Column::new);
        let mut table = Table::new([part, action, since, fault.optional(), reason.wrap()]);
        for need in &record.needs {
            let action = Cell::from(need.action()).tone(need.severity());
            table.push([
                Cell::from(need.part()),
                action,
                Cell::ago(need.since),
                Cell::from(&need.fault_id),
                Cell::from(&need.reason),
            ]);
        }
        table.print()?;
    }
    gpus(record)?;
    sources(&state.sources)?;
    if !state.losses.is_empty() {
        output::heading("Discarded or missed")?;
        output::facts(state.losses.iter().map(|(reason, count)| (reason, count.into())))?;
    }
    Ok(())
}

fn gpus(record: &Record) -> io::Result<()> {
    if record.state.gpus.is_empty() {
        return Ok(());
    }
    output::heading("GPUs")?;
    let number = |name| Column::new(name).right();
    let mut table = Table::new([
        number("#"),
        Column::new("pci"),
        number("temp"),
        number("power"),
        number("busy"),
        number("memory"),
        number("ecc_corr"),
        number("ecc_uncorr"),
        Column::new("read").optional(),
        Column::new("uuid").optional(),
        Column::new("serial").optional(),
        Column::new("counters").optional(),
    ]);
    let unread = GpuSample::default();
    for gpu in &record.state.gpus {
        let sample = record.readings.iter().find(|sample| sample.pci == gpu.pci).unwrap_or(&unread);
        let with_unit = |value: Option<f32>, unit| Cell::maybe(value.map(|value| format!("{value:.0}{unit}")));
        let is_damaged = sample.ecc_uncorrectable.is_some_and(|count| count > 0);
        let mut counters = sample.counters.clone();
        counters.retain(|_, count| *count > 0);
        table.push([
            Cell::maybe(gpu.index),
            Cell::from(&gpu.pci),
            with_unit(sample.temperature_celsius, "°C"),
            with_unit(sample.power_watts, " W"),
            with_unit(sample.utilization_percent, "%"),
            Cell::maybe(sample.memory_used_bytes.map(units::bytes)),
            Cell::maybe(sample.ecc_correctable),
            Cell::maybe(sample.ecc_uncorrectable).tone(if is_damaged { Tone::Bad } else { Tone::Plain }),
            Cell::ago(sample.time),
            Cell::from(&gpu.uuid),
            Cell::from(&gpu.serial),
            pairs(&counters).into(),
        ]);
    }
    table.print()
}

fn sources(sources: &[SourceStatus]) -> io::Result<()> {
    if sources.is_empty() {
        return Ok(());
    }
    output::heading("Sources")?;
    let mut table = Table::new([
        Column::new("source"),
        Column::new("state"),
        Column::new("reason").wrap(),
        Column::new("remedy").wrap(),
    ]);
    for source in sources {
        let state = Cell::from(source.state()).tone(match source.state() {
            SourceState::Active => Tone::Good,
            SourceState::Failed => Tone::Bad,
            SourceState::Absent | SourceState::Unspecified => Tone::Faint,
        });
        table.push([Cell::from(&source.name), state, Cell::from(&source.reason), Cell::from(&source.remedy)]);
    }
    table.print()
}
