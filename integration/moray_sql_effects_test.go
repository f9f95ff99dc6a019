package integration

import (
	"testing"

	"github.com/binweave/binweave/internal/testkit/servicetest"
)

const family = `CREATE TABLE d.parent (id INT PRIMARY KEY, v INT);
CREATE TABLE d.child (id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES d.parent (id) ON DELETE CASCADE ON UPDATE CASCADE);`

func TestMorayLetsAnSQLTargetCascadeOnlyAsTheSourceDid(t *testing.T) {
	t.Parallel()
	source, target, pg := borrowServer(t), borrowServer(t), servicetest.Postgres(t)
	playScript(t, target, "CREATE DATABASE d;"+family)
	pg.Exec("CREATE SCHEMA d", family)
	playScript(t, source, "CREATE DATABASE d;"+family+`
		INSERT INTO d.parent VALUES (1, 0), (2, 0), (3, 0), (4, 0); INSERT INTO d.child VALUES (1, 1), (2, 2), (3, 3), (4, 4);
		UPDATE d.parent SET id = 10, v = 1 WHERE id = 1; DELETE FROM d.parent WHERE id = 2;
		SET foreign_key_checks = 0; DELETE FROM d.parent WHERE id = 3; TRUNCATE d.parent;`)
	w := runMoray(t, bySQL("d", source, sqlIntoMySQL(target)), bySQL("d", source, postgresAt("sql", pg)).with("name", "pg"))
	w.wantCarried("d", source, target, "d")
	w.waitFor("pg", executed(t, source))
	wantPairs(t, pg, "SELECT id, p FROM d.child", map[string]string{"1": "10", "3": "3", "4": "4"})
	wantPairs(t, pg, "SELECT id, v FROM d.parent", map[string]string{})
}

const payments = "CREATE TABLE d.payment (id INT PRIMARY KEY, paid DATE);"

func TestMorayLetsNoPostgresTriggerChangeARow(t *testing.T) {
	t.Parallel()
	source, pg := borrowServer(t), servicetest.Postgres(t)
	playScript(t, source, "CREATE DATABASE d;"+payments+family+"INSERT INTO d.payment VALUES (1, '2005-05-25'), (2, '2005-05-26'); INSERT INTO d.parent VALUES (1, 1); INSERT INTO d.child VALUES (1, 1)")
	pg.Exec("CREATE SCHEMA d", payments, family, "CREATE FUNCTION d.today() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.paid = now(); RETURN NEW; END'",
		"CREATE FUNCTION d.nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
		"CREATE TRIGGER stamp BEFORE INSERT OR UPDATE ON d.payment FOR EACH ROW EXECUTE FUNCTION d.today()",
		"CREATE ROLE writer LOGIN PASSWORD 'pw'", "GRANT CREATE ON DATABASE postgres TO writer", "GRANT USAGE ON SCHEMA d TO writer", "GRANT ALL ON ALL TABLES IN SCHEMA d TO writer")
	w := runMoray(t, bySQL("d", source, postgresAt("sql", pg).with("user", "writer").with("password", "pw")).with("snapshot", true))
	if halted := w.haltsWith("d", "trigger stamp", "session_replication_role", "triggers: fire"); halted.HaltedAt != "" {
		t.Errorf("the halt offers to skip %s", halted.HaltedAt)
	}
	pg.Exec("GRANT SET ON PARAMETER session_replication_role TO writer")
	w.command("resume", "d")
	w.waitPast("d", executed(t, source))

	// A trigger that is made while the flow runs counts too.
	pg.Exec("CREATE TRIGGER keep BEFORE DELETE ON d.payment FOR EACH ROW EXECUTE FUNCTION d.nothing()")
	source.MustExec(t, "UPDATE d.payment SET id = 3, paid = '2006-01-01' WHERE id = 2", "DELETE FROM d.payment WHERE id = 1")
	w.waitFor("d", executed(t, source))
	wantPairs(t, pg, "SELECT id, paid::text FROM d.payment", map[string]string{"3": "2006-01-01"})

	pg.Exec("CREATE TRIGGER keep_child BEFORE DELETE ON d.child FOR EACH ROW EXECUTE FUNCTION d.nothing()")
	source.MustExec(t, "DELETE FROM d.parent")
	w.haltsWith("d", "trigger keep_child", "cascade")
}

func TestMorayLetsNoMySQLTriggerChangeARow(t *testing.T) {
	t.Parallel()
	source, target := borrowServer(t), startServer(t, "")
	playScript(t, source, "CREATE DATABASE d;"+payments+"INSERT INTO d.payment VALUES (1, '2005-05-25');"+
		"CREATE DATABASE plain; CREATE TABLE plain.t "+everyMySQLType+"; INSERT INTO plain.t VALUES "+everyMySQLValue)
	playScript(t, target, "CREATE DATABASE d;"+payments+"CREATE TRIGGER d.stamp BEFORE INSERT ON d.payment FOR EACH ROW SET NEW.paid = '2030-01-01';"+
		"CREATE USER blind; GRANT SELECT, INSERT, UPDATE, DELETE, CREATE ON *.* TO blind")
	seeing := bySQL("d", source, sqlIntoMySQL(target))
	w := runMoray(t, seeing, seeing.with("name", "blind").withSink("user", "blind"), bySQL("plain", source, sqlIntoMySQL(target).with("user", "blind")))
	w.haltsWith("d", "trigger stamp", "triggers: fire")
	w.haltsWith("blind", "another value", "trigger")
	wantValue(t, target, "SELECT COUNT(*) FROM d.payment", "0")
	w.waitPast("plain", executed(t, source)) // every type reads back as it was given

	w.setFlows(seeing.withSink("triggers", "fire"))
	w.waitPast("d", executed(t, source))
	wantValue(t, target, "SELECT paid FROM d.payment", "2030-01-01")
}
