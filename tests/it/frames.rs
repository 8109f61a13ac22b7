//! An in-memory frame or an Arrow file gives the same result as the same rows in CSV.

use std::sync::Arc;

use stopsell::arrow::array::{
    ArrayRef, DictionaryArray, DictionaryKey, Float64Array, Int32Array, Int64Array, PrimitiveArray, StructArray,
    Utf8Array, Utf8ViewArray,
};
use stopsell::arrow::datatypes::{ArrowDataType, Field, TimeUnit};
use stopsell::arrow::io::ipc::write::{Compression, FileWriter, StreamWriter, WriteOptions};
use stopsell::arrow::record_batch::RecordBatch;
use stopsell::{Frame, Metric, Scenario};

use crate::support::{PROVIDER_HOTEL_RULE, PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp};

const ROW_COUNT: usize = 600;
const PROVIDER_NAMES: [&str; 3] = ["acme", "Café", "a provider with a long name"];

fn get_provider_index(row: usize) -> usize {
    row % 3
}

fn get_hotel_id(row: usize) -> Option<usize> {
    (!row.is_multiple_of(50)).then_some(100 + row % 7)
}

fn get_status(row: usize) -> &'static str {
    if row % 100 > 70 || row.is_multiple_of(11) { "timeout" } else { "ok" }
}

fn get_timestamp_micros(row: usize) -> i64 {
    (START_SECONDS + 60 * row as i64) * 1_000_000
}

fn format_scenario(settings: &str) -> String {
    let outcome = "outcome: { column: status, success: [ok] }";
    format!(
        "log: {{ path: log, {outcome}, {settings} }}\n{}",
        format_rule_sets(&[("both", &format!("{PROVIDER_RULE}, {PROVIDER_HOTEL_RULE}"))])
    )
}

fn compute_metrics(directory: &TestDir, frame: Option<Frame>) -> Vec<Option<f64>> {
    let mut scenario = Scenario::load(directory.join_path("s.yaml")).unwrap();
    frame.into_iter().for_each(|frame| scenario.set_frame(frame));
    let backtest = scenario.run().unwrap();
    [Metric::Blocks, Metric::Recall, Metric::LostRevenue].map(|metric| backtest.rule_sets()[0].get(metric)).to_vec()
}

fn compute_expected_metrics() -> Vec<Option<f64>> {
    let format_line = |row: usize| {
        let hotel = get_hotel_id(row).map(|hotel| hotel.to_string()).unwrap_or_default();
        format!(
            "{},{},{hotel},{},{row}.5\n",
            format_timestamp(get_timestamp_micros(row)),
            PROVIDER_NAMES[get_provider_index(row)],
            get_status(row)
        )
    };
    let csv = "time,provider,hotel,status,revenue\n".to_owned() + &(0..ROW_COUNT).map(format_line).collect::<String>();
    let metrics = compute_metrics(TestDir::with_scenario(format_scenario("")).write_file("log", csv), None);
    assert!(metrics.iter().all(|metric| *metric > Some(0.0)));
    metrics
}

fn build_record_batch(providers: ArrayRef, hotels: ArrayRef) -> RecordBatch {
    let nanoseconds = Int64Array::from_values((0..ROW_COUNT).map(|row| get_timestamp_micros(row) * 1_000));
    let columns = [
        ("time", nanoseconds.to(ArrowDataType::Timestamp(TimeUnit::Nanosecond, None)).boxed()),
        ("provider", providers),
        ("hotel", hotels),
        ("status", Utf8Array::<i32>::from_iter_values((0..ROW_COUNT).map(get_status)).boxed()),
        ("revenue", Float64Array::from_values((0..ROW_COUNT).map(|row| row as f64 + 0.5)).boxed()),
    ];
    let fields = columns.iter().map(|(name, array)| Field::new((*name).into(), array.dtype().clone(), true));
    RecordBatch::new(ROW_COUNT, Arc::new(fields.collect()), columns.into_iter().map(|(_, array)| array).collect())
}

/// Splits `batch` so that the first slice is shorter than its dictionaries, and the second has a non-zero offset.
fn split_batch(batch: &RecordBatch) -> [RecordBatch; 2] {
    [(0, 2), (2, ROW_COUNT - 2)].map(|(start, row_count)| {
        let arrays = batch.arrays().iter().map(|array| array.sliced(start, row_count)).collect();
        RecordBatch::new(row_count, Arc::new(batch.schema().clone()), arrays)
    })
}

fn build_provider_dictionary<Key: DictionaryKey + TryFrom<u8, Error: std::fmt::Debug>>() -> ArrayRef {
    let keys = (0..ROW_COUNT).map(|row| <Key as TryFrom<u8>>::try_from(get_provider_index(row) as u8).unwrap());
    let values = Utf8Array::<i64>::from_iter_values(PROVIDER_NAMES.into_iter().chain(["unused"; 9])).boxed();
    DictionaryArray::try_from_keys(PrimitiveArray::from_values(keys), values, false).unwrap().boxed()
}

fn build_hotel_id_array() -> ArrayRef {
    Int64Array::from_iter((0..ROW_COUNT).map(|row| get_hotel_id(row).map(|hotel| hotel as i64))).boxed()
}

#[test]
fn label_column_types_give_same_result() {
    let names: Vec<_> = (0..ROW_COUNT).map(|row| PROVIDER_NAMES[get_provider_index(row)]).collect();
    let providers = [
        Utf8Array::<i32>::from_slice(&names).boxed(),
        Utf8Array::<i64>::from_slice(&names).boxed(),
        Utf8ViewArray::from_slice_values(&names).boxed(),
        build_provider_dictionary::<i8>(),
        build_provider_dictionary::<u16>(),
        build_provider_dictionary::<i32>(),
        build_provider_dictionary::<u32>(),
        build_provider_dictionary::<i64>(),
    ];
    let hotel_strings: Vec<_> = (0..ROW_COUNT).map(|row| get_hotel_id(row).map(|hotel| hotel.to_string())).collect();
    let hotels = [
        build_hotel_id_array(),
        Int32Array::from_iter((0..ROW_COUNT).map(|row| get_hotel_id(row).map(|hotel| hotel as i32))).boxed(),
        Float64Array::from_values((0..ROW_COUNT).map(|row| get_hotel_id(row).map_or(f64::NAN, |hotel| hotel as f64)))
            .boxed(),
        Utf8Array::<i64>::from(&hotel_strings).boxed(),
        Utf8ViewArray::from_slice(&hotel_strings).boxed(),
    ];
    let expected = compute_expected_metrics();
    for (providers, hotels) in providers.into_iter().zip(hotels.into_iter().cycle()) {
        let types = format!("{:?} and {:?}", providers.dtype(), hotels.dtype());
        let frame = Frame::from_batches(split_batch(&build_record_batch(providers, hotels))).unwrap();
        assert_eq!(frame.rows(), ROW_COUNT);
        assert_eq!(compute_metrics(&TestDir::with_scenario(format_scenario("")), Some(frame)), expected, "{types}");
    }
}

#[test]
fn struct_field_is_column_and_inherits_struct_nulls() {
    let ids = Int64Array::from_values((0..ROW_COUNT).map(|row| get_hotel_id(row).unwrap_or(100) as i64)).boxed();
    let dtype = ArrowDataType::Struct(vec![Field::new("id".into(), ids.dtype().clone(), true)]);
    let hotels = StructArray::new(dtype, ROW_COUNT, vec![ids], build_hotel_id_array().validity().cloned()).boxed();
    let frame =
        Frame::from_batches(split_batch(&build_record_batch(build_provider_dictionary::<i8>(), hotels))).unwrap();
    assert_eq!(
        compute_metrics(&TestDir::with_scenario(format_scenario("hotel: hotel.id")), Some(frame)),
        compute_expected_metrics()
    );
}

#[test]
fn batches_with_different_types_are_rejected() {
    let batches = [
        build_record_batch(build_provider_dictionary::<i8>(), build_hotel_id_array()),
        build_record_batch(build_provider_dictionary::<i32>(), build_hotel_id_array()),
    ];
    let error = Frame::from_batches(batches).unwrap_err();
    assert_eq!(error.code().name(), "invalid_argument");
    assert!(error.to_string().contains("batch 2"), "{error}");
}

#[test]
fn arrow_files_and_streams_match_csv() {
    let batches = split_batch(&build_record_batch(build_provider_dictionary::<i8>(), build_hotel_id_array()));
    let schema = Arc::new(batches[0].schema().clone());
    let options = WriteOptions { compression: Some(Compression::LZ4) };
    let mut file = FileWriter::try_new(Vec::new(), schema.clone(), None, options).unwrap();
    let mut stream = StreamWriter::new(Vec::new(), options);
    stream.start(&schema, None).unwrap();
    for batch in &batches {
        file.write(batch, None).unwrap();
        stream.write(batch, None).unwrap();
    }
    file.finish().unwrap();
    stream.finish().unwrap();
    for bytes in [file.into_inner(), stream.into_inner()] {
        let directory = TestDir::with_scenario(format_scenario(""));
        assert_eq!(compute_metrics(directory.write_file("log", &bytes), None), compute_expected_metrics());
        directory.write_file("log", &bytes[..bytes.len() - 8]).run_cli("run s.yaml").assert_error_code("corrupt_file");
    }
}

#[cfg(feature = "polars")]
#[test]
fn polars_data_frame_matches_csv() {
    use polars_core::prelude::{Column, DataFrame};
    let columns = vec![
        Column::new("time".into(), (0..ROW_COUNT).map(get_timestamp_micros).collect::<Vec<_>>()),
        Column::new(
            "provider".into(),
            (0..ROW_COUNT).map(|row| PROVIDER_NAMES[get_provider_index(row)]).collect::<Vec<_>>(),
        ),
        Column::new(
            "hotel".into(),
            (0..ROW_COUNT).map(|row| get_hotel_id(row).map(|hotel| hotel as i64)).collect::<Vec<_>>(),
        ),
        Column::new("status".into(), (0..ROW_COUNT).map(get_status).collect::<Vec<_>>()),
        Column::new("revenue".into(), (0..ROW_COUNT).map(|row| row as f64 + 0.5).collect::<Vec<_>>()),
    ];
    let frame = Frame::try_from(DataFrame::new(ROW_COUNT, columns).unwrap()).unwrap();
    assert_eq!(compute_metrics(&TestDir::with_scenario(format_scenario("")), Some(frame)), compute_expected_metrics());
}
