BEGIN TRANSACTION;
CREATE TABLE progress (flow TEXT PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "progress" VALUES('plugin','{"version":1,"state":{"token":"b4276019-714d-4fb0-96b1-970984cdd04c","session":"d0fafb3f-1f42-4dcf-8d1f-e4e0aa3ea291","applied":"579a8670-57b2-4d17-b937-e57da74ccef2:1-3,6b657074-0000-4000-8000-000000000001:4-8","begun":""}}');
CREATE TABLE rows (name TEXT, key TEXT, row TEXT NOT NULL, PRIMARY KEY (name, key));
INSERT INTO "rows" VALUES('shop.users','[2]','{"id": 2, "name": "user2", "visits": 20}');
INSERT INTO "rows" VALUES('shop.users','[3]','{"id": 3, "name": "user3", "visits": 3}');
INSERT INTO "rows" VALUES('shop.users','[4]','{"id": 4, "name": "user4", "visits": 4}');
COMMIT;
