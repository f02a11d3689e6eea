//! Standard transforms that follow one another. They run together, so that a record is unpacked once.

use ferrule_model::{Alterations, Batch, DataError, Datum};

use super::map_rewrite::{Buffers, MapRewrite};
use super::record::{Content, EditableRecord, Side, is_schemaless_map};
use super::transform::{ConfiguredTransform, Selector};
use crate::expressions::Subject;
use crate::fast_paths::FastPaths;
use crate::stage::{Failure, Stage, StageOutput};

#[derive(Default)]
pub struct StandardTransforms {
    transforms: Vec<ConfiguredTransform>,
    /// How many of the first transforms a `MapRewrite` does the work of.
    rewritable: usize,
    rewrites: FastPaths<MapRewrite>,
}

impl StandardTransforms {
    /// Adds a transform. All must be added before the first record.
    pub fn push(&mut self, next: ConfiguredTransform) {
        if self.rewritable == self.transforms.len() && next.condition.is_none() && next.transform.supports_map_rewrite()
        {
            self.rewritable += 1;
        }
        self.transforms.push(next);
    }

    /// `strict` must be the same in every call. `offset` gives the offset of a sink's record, by its index.
    pub fn apply(&mut self, batch: &Batch, strict: bool, offset: impl Fn(u32) -> Option<i64>) -> StageOutput {
        let selectors = self.transforms.iter().map(ConfiguredTransform::as_selector).collect::<Option<Vec<_>>>();
        if let Some(selectors) = selectors {
            return select(&selectors, batch, offset);
        }
        let mut out = StageOutput::default();
        let mut buffers = Buffers::default();
        let mut rewritten = Vec::new();
        let alterations = Alterations::new(strict);
        out.batch.data.reserve(batch.data.len() * 5 / 4);
        out.batch.records.reserve(batch.len());
        for (input, record) in (0..).zip(batch.iter()) {
            // If a rewrite fails, the transforms themselves run, so that the failure names the right one.
            let altered = self.rewrite(record.value(), alterations, &mut buffers, &mut rewritten);
            let mut record = EditableRecord::new(record, offset(input), alterations);
            let mut remaining = &mut self.transforms[..];
            if let Some(altered) = altered {
                record.contents[Side::Value] = Content::Packed(Datum::msgpack(&rewritten));
                record.context.alterations.count = altered;
                remaining = &mut remaining[self.rewritable..];
            }
            match run(remaining, &mut record, &mut out.batch) {
                Ok(()) if record.is_dropped => {}
                Ok(()) => {
                    out.inputs.push(input);
                    out.altered += record.context.alterations.count;
                }
                Err((class, error)) => {
                    let message = error.to_string();
                    out.failures.push(Failure { input, stage: Stage::Transformation, class: class.into(), message });
                }
            }
        }
        out
    }

    /// Returns how many values were altered, or `None` if no rewrite serves the value.
    #[inline]
    fn rewrite<'a>(
        &mut self,
        value: Datum<'a>,
        alterations: Alterations,
        buffers: &mut Buffers<'a>,
        out: &mut Vec<u8>,
    ) -> Option<u64> {
        if self.rewritable == 0 || !is_schemaless_map(value) {
            return None;
        }
        let altered = self.rewrites.find_map(|rewrite| rewrite.apply(value.bytes, buffers, out));
        if altered.is_none() {
            let transforms = &mut self.transforms[..self.rewritable];
            self.rewrites.add(value.bytes.len(), || MapRewrite::new(transforms, value, alterations).ok());
        }
        altered
    }
}

impl ConfiguredTransform {
    fn as_selector(&self) -> Option<(&'static str, &dyn Selector)> {
        Some((self.class, self.transform.as_selector().filter(|_| self.condition.is_none())?))
    }
}

/// Runs a chain that only drops records. Copying the batch's data at once is quicker than copying each record.
fn select(selectors: &[(&str, &dyn Selector)], batch: &Batch, offset: impl Fn(u32) -> Option<i64>) -> StageOutput {
    let mut records = Vec::with_capacity(batch.len());
    let mut inputs = Vec::with_capacity(batch.len());
    let mut failures = Vec::new();
    for (input, record) in (0..).zip(batch.iter()) {
        let subject = Subject::of(record, offset(input));
        let is_kept = selectors.iter().all(|(class, selector)| {
            selector.keeps(&subject).unwrap_or_else(|error| {
                let message = error.to_string();
                failures.push(Failure { input, stage: Stage::Transformation, class: (*class).into(), message });
                false
            })
        });
        if is_kept {
            records.push(*record.descriptor);
            inputs.push(input);
        }
    }
    let Batch { schemas, topics, headers, data, .. } = batch;
    let batch = Batch {
        schemas: schemas.clone(),
        topics: topics.clone(),
        records,
        headers: headers.clone(),
        data: data.clone(),
    };
    StageOutput { batch, inputs, failures, altered: 0 }
}

/// Adds the record to `out` unless it is dropped. An error comes with the class of the last transform that ran.
#[inline]
fn run(
    transforms: &mut [ConfiguredTransform],
    record: &mut EditableRecord<'_>,
    out: &mut Batch,
) -> Result<(), (&'static str, DataError)> {
    let mut class = "";
    for configured in transforms {
        class = configured.class;
        let applies = configured.condition.as_ref().map_or(Ok(true), |condition| condition.holds_for(record));
        if applies.map_err(|error| (class, error))? {
            configured.transform.apply(record).map_err(|error| (class, error))?;
        }
        if record.is_dropped {
            return Ok(());
        }
    }
    record.add_to(out).map_err(|error| (class, error))
}

#[cfg(test)]
mod tests {
    use ferrule_model::Value;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::transforms::TRANSFORMS;

    const CONFIGS: [(&str, &str); 11] = [
        ("ReplaceField$Value", "exclude=a renames=b:c"),
        ("ReplaceField$Value", "include=a.b,c field.syntax.version=V2"),
        ("MaskField$Value", "fields=a,d"),
        ("MaskField$Value", "fields=b.a replacement=7 field.syntax.version=V2"),
        ("Cast$Value", "spec=a:int8,b:string"),
        ("Cast$Value", "spec=c:float64"),
        ("Flatten$Value", ""),
        ("Flatten$Value", "delimiter="),
        ("TimestampConverter$Value", "field=c target.type=string format=yyyy"),
        ("InsertField$Value", "offset.field=d"),
        ("ValueToKey", "fields=a"),
    ];

    fn chain(choices: &[usize]) -> StandardTransforms {
        let mut chain = StandardTransforms::default();
        for (name, settings) in choices.iter().map(|&at| CONFIGS[at]) {
            let class = TRANSFORMS.iter().find(|class| class.name.ends_with(&format!(".{name}"))).unwrap();
            let settings = settings.split(' ').filter_map(|pair| pair.split_once('='));
            chain.push(
                class.configure(settings.map(|(key, value)| (key.into(), value.into())).collect(), None).unwrap(),
            );
        }
        chain
    }

    fn scalar() -> impl Strategy<Value = Value> {
        prop_oneof![
            Just(Value::Null),
            (-300..300i64).prop_map_into(),
            "[0-9x]{0,2}".prop_map_into(),
            Just(Value::Array(vec![1i64.into()])),
        ]
    }

    fn map(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
        let entries = prop::collection::btree_map("a|b|c|ab|a\\.b", values, 0..5);
        entries.prop_map(|entries| Value::Map(entries.into_iter().map(|(name, value)| (name.into(), value)).collect()))
    }

    /// Returns a map with the same names and other values.
    fn refilled(map: &Value, values: &mut impl Iterator<Item = Value>) -> Value {
        let Value::Map(entries) = map else { return values.next().unwrap() };
        Value::Map(entries.iter().map(|(name, value)| (name.clone(), refilled(value, values))).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn a_map_rewrite_gives_what_its_transforms_do(
            choices in prop::collection::vec(0..CONFIGS.len(), 1..5),
            maps in prop::collection::vec(map(prop_oneof![3 => scalar(), 1 => map(scalar())]), 2),
            values in prop::collection::vec(prop_oneof![9 => scalar(), 1 => map(scalar())], 7),
            strict: bool,
        ) {
            let mut batch = Batch::default();
            let mut values = values.into_iter().cycle();
            for map in maps.iter().cycle().take(8) {
                let value = batch.add_value(&refilled(map, &mut values), None).unwrap();
                batch.push("t", Default::default(), value);
            }
            let outcome = |mut chain: StandardTransforms| {
                let StageOutput { batch, inputs, failures, altered } = chain.apply(&batch, strict, |at| Some(at.into()));
                let records = Vec::from_iter(batch.iter().map(|record| (record.key().to_value(), record.value().to_value())));
                (records, inputs, failures, altered)
            };
            prop_assert_eq!(outcome(chain(&choices)), outcome(StandardTransforms { rewritable: 0, ..chain(&choices) }));
        }
    }
}
