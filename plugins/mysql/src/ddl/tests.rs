//! Tests with statements that the server would refuse. The black-box tests compare all others with the server.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn run(history: &mut SchemaHistory, sql: &str) {
    let session = Session { database: "d".into(), ..Session::default() };
    let tokens = Tokens::new(sql, 0);
    if let Statement::Changes(changes) = Statement::parse(&tokens, &session) {
        for (action, _) in &changes {
            apply(history, action, &session);
        }
    }
}

fn with_table() -> (SchemaHistory, TableId) {
    let mut history = SchemaHistory::default();
    run(&mut history, "CREATE TABLE t (a INT PRIMARY KEY, b TEXT) CHARSET latin1");
    (history, TableId { database: "d".into(), table: "t".into() })
}

#[test]
fn a_statement_that_does_not_fit_the_history_makes_the_table_unknown() {
    for sql in [
        "ALTER TABLE t ADD a INT",
        "ALTER TABLE t DROP c",
        "ALTER TABLE t ADD c INT AFTER d",
        "ALTER TABLE t MODIFY b NOVEL",
        "CREATE TABLE t LIKE u",
        "ALTER TABLE t ADD c BINARY(4294967295) DEFAULT 'a'",
        "ALTER TABLE t ADD c DECIMAL(65, 70000) DEFAULT 1",
        "ALTER TABLE t ADD c TIMESTAMP(7)",
        "ALTER TABLE t ADD c BIT(65)",
    ] {
        let (mut history, id) = with_table();
        assert!(history.get(&id).is_some());
        run(&mut history, sql);
        assert!(history.has(&id) && history.get(&id).is_none(), "{sql}");
    }
}

const WORDS: &str = "a b c ( ) , . ' ` /* /*! */ -- - = 1 0x é ADD DROP CHANGE MODIFY RENAME ALTER COLUMN TO PRIMARY UNIQUE KEY INT ENUM \
                     CHAR DEFAULT FIRST AFTER CONVERT CHARSET COLLATE REFERENCES CONSTRAINT";

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_words_leave_a_table_whose_key_is_made_of_its_columns(words in prop::collection::vec(prop::sample::select(WORDS.split(' ').collect::<Vec<_>>()), 0..9)) {
        for start in ["ALTER TABLE t", "CREATE TABLE t (a", "RENAME TABLE t", "DELETE", "CREATE UNIQUE INDEX"] {
            let (mut history, id) = with_table();
            run(&mut history, &format!("{start} {}", words.join(" ")));
            prop_assert!(history.get(&id).is_none_or(|table| table.key.iter().all(|name| table.position(name).is_some())));
        }
    }
}
