package mysqltest

// SequenceTable creates the sequence table as operators' scripts do. It is spelled
// out apart from the product's own copy, so that a change there cannot pass unseen.
const SequenceTable = `CREATE TABLE IF NOT EXISTS binweave.sequence_events (
  seq       BIGINT UNSIGNED NOT NULL PRIMARY KEY,
  action    ENUM('lock','unlock') NOT NULL,
  db        VARCHAR(64) NOT NULL,
  tbl       VARCHAR(64) NOT NULL DEFAULT '',
  after_seq BIGINT UNSIGNED NOT NULL DEFAULT 0,
  note      VARCHAR(255) NOT NULL DEFAULT ''
) DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin`
