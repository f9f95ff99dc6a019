SET @MYSQLDUMP_TEMP_LOG_BIN = @@SESSION.SQL_LOG_BIN;
SET @@SESSION.SQL_LOG_BIN= 0;
SET @@GLOBAL.GTID_PURGED=/*!80000 '+'*/ '11edb23f-91a7-445a-b096-f2b29b7aefb7:1-3,
7c1d003c-063e-11f2-a7c3-02fc00000001:1-46';

CREATE DATABASE /*!32312 IF NOT EXISTS*/ `moray` /*!40100 DEFAULT CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci */ /*!80016 DEFAULT ENCRYPTION='N' */;

USE `moray`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `holds` (
  `name` varbinary(700) NOT NULL,
  `lock_name` varchar(64) CHARACTER SET ascii COLLATE ascii_general_ci NOT NULL,
  `connection` bigint unsigned NOT NULL,
  `note` mediumblob NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `holds` VALUES (_binary 'flow:mysql','moray.hold.8e28533d29e4a19dea25cefa57ea8321c8a1c60d',9,_binary '{\"version\":1,\"state\":{\"id\":\"TYX7MAX3WK4NV6L6VLAYXI5AH4\",\"worker\":\"vm-11570\",\"status\":{\"state\":\"streaming\",\"error\":\"\",\"lag_seconds\":0,\"position\":\"6b657074-0000-4000-8000-000000000001:1-8\",\"transactions\":8,\"rows\":5,\"conflicts\":0,\"echoes\":0},\"obeys\":\"a5bb661a811da412ddb8edc61204272d\"}}');
INSERT INTO `holds` VALUES (_binary 'worker:TYX7MAX3WK4NV6L6VLAYXI5AH4','moray.hold.4ad4b954f35b97e6dcb6a3b3e9546314279f5952',9,_binary '{\"version\":1,\"state\":{\"name\":\"vm-11570\",\"error\":\"\"}}');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `progress` (
  `flow` varbinary(160) NOT NULL,
  `slot` smallint unsigned NOT NULL,
  `token` varbinary(64) NOT NULL,
  `applied` longblob NOT NULL,
  `mark` longblob NOT NULL,
  PRIMARY KEY (`flow`,`slot`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `progress` VALUES (_binary 'mysql',0,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '6b657074-0000-4000-8000-000000000001:4-5,7d22666b-1b1f-4a3a-a9b4-9c43b2d6d5b3:1-3',_binary '{\"version\":1,\"state\":{\"origin\":{\"server\":\"6b657074-0000-4000-8000-000000000001\",\"gtid\":\"6b657074-0000-4000-8000-000000000001:5\"},\"thread\":4072446990,\"series\":\"11edb23f-91a7-445a-b096-f2b29b7aefb7\"}}');
INSERT INTO `progress` VALUES (_binary 'mysql',1,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '',_binary '');
INSERT INTO `progress` VALUES (_binary 'mysql',2,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '',_binary '');
INSERT INTO `progress` VALUES (_binary 'mysql',3,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '',_binary '');
INSERT INTO `progress` VALUES (_binary 'mysql',4,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '',_binary '');
INSERT INTO `progress` VALUES (_binary 'mysql',5,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '7d22666b-1b1f-4a3a-a9b4-9c43b2d6d5b3:1-3',_binary '{\"version\":1,\"state\":{\"origin\":{\"server\":\"6b657074-0000-4000-8000-000000000001\",\"gtid\":\"7d22666b-1b1f-4a3a-a9b4-9c43b2d6d5b3:3\"}}}');
INSERT INTO `progress` VALUES (_binary 'mysql',6,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '',_binary '');
INSERT INTO `progress` VALUES (_binary 'mysql',7,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '6b657074-0000-4000-8000-000000000001:4,7d22666b-1b1f-4a3a-a9b4-9c43b2d6d5b3:1-3',_binary '{\"version\":1,\"state\":{\"origin\":{\"server\":\"6b657074-0000-4000-8000-000000000001\",\"gtid\":\"6b657074-0000-4000-8000-000000000001:4\"}}}');
INSERT INTO `progress` VALUES (_binary 'mysql',8,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '6b657074-0000-4000-8000-000000000001:4-8,7d22666b-1b1f-4a3a-a9b4-9c43b2d6d5b3:1-3',_binary '{\"version\":1,\"state\":{\"origin\":{\"server\":\"6b657074-0000-4000-8000-000000000001\",\"gtid\":\"6b657074-0000-4000-8000-000000000001:6\"},\"bounds\":[\"6b657074-0000-4000-8000-000000000001:6\",\"6b657074-0000-4000-8000-000000000001:8\"]}}');
INSERT INTO `progress` VALUES (_binary 'mysql',9,_binary '8339f46e-c942-4d18-8265-640b8215112e',_binary '',_binary '');
INSERT INTO `progress` VALUES (_binary 'sql sql-mysql',1,_binary '54efbb67be688d345fa80d00bb36edecaba94717e7b625f11f8107cec06df93a',_binary '',_binary '{\"version\":1,\"state\":{\"origin\":{\"server\":\"6b657074-0000-4000-8000-000000000001\",\"gtid\":\"6b657074-0000-4000-8000-000000000001:8\"}}}');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `sql_progress` (
  `flow` varchar(160) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin NOT NULL,
  `digest` varchar(64) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  `state` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci,
  PRIMARY KEY (`flow`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `sql_progress` VALUES ('sql-mysql','2aa11bdde4bf9890d26f2d4c45a6a9ec0f97caacf428eee7c9a3c05dfb29e78e','{\"version\":1,\"state\":{\"token\":\"6c39fdb4-06ed-4a6b-afe3-9de0b7461ae9\",\"session\":\"4b004f29-3f87-4fde-8bcf-0fb15985d2cd\",\"applied\":\"6b657074-0000-4000-8000-000000000001:4-8,a2c317d0-511a-4343-92fe-7f42266c85af:1-3\"}}');
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `state` (
  `name` varbinary(700) NOT NULL,
  `value` mediumblob NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `state` VALUES (_binary 'flows/mysql',_binary '{\"version\":1,\"state\":{\"name\":\"mysql\",\"source\":{\"type\":\"mysql\",\"mysql\":{\"name\":\"mysql\",\"host\":\"127.0.0.1\",\"port\":21000,\"user\":\"root\",\"auto_position\":true,\"tls\":{\"mode\":\"preferred\"},\"heartbeat_ns\":1000000000}},\"snapshot\":true,\"snapshot_workers\":4,\"include\":[{\"db\":\"shop\",\"table\":\"*\"}],\"lua_timeout_ns\":1000000000,\"ddl\":\"apply\",\"echo\":\"detect\",\"progress\":\"target\",\"sinks\":[{\"type\":\"mysql\",\"mysql\":{\"name\":\"\",\"host\":\"127.0.0.1\",\"port\":21001,\"user\":\"root\",\"auto_position\":true,\"tls\":{\"mode\":\"preferred\"},\"heartbeat_ns\":1000000000},\"workers\":8}]}}');
INSERT INTO `state` VALUES (_binary 'identity/mysql',_binary '{\"version\":1,\"state\":\"DV2RVHZRYHYIM7RQJHEY7DZKJ7\"}');
INSERT INTO `state` VALUES (_binary 'last/mysql',_binary '{\"version\":1,\"state\":{\"state\":\"\",\"error\":\"\",\"lag_seconds\":0,\"position\":\"6b657074-0000-4000-8000-000000000001:1-8\",\"transactions\":0,\"rows\":0,\"conflicts\":0,\"echoes\":0}}');
INSERT INTO `state` VALUES (_binary 'orders/mysql:skip:6b657074-0000-4000-8000-000000000001:9',_binary '{\"version\":1,\"state\":\"6b657074-0000-4000-8000-000000000001:9\"}');
INSERT INTO `state` VALUES (_binary 'progress/mysql/checkpoint',_binary '{\"version\":1,\"state\":{\"position\":{\"version\":1,\"state\":{\"start\":{\"gtid_set\":\"6b657074-0000-4000-8000-000000000001:1-3\"},\"cursor\":{\"offset\":1647,\"origin\":{\"position\":{\"file\":\"binlog.000001\",\"offset\":4},\"given\":\"6b657074-0000-4000-8000-000000000001:1-3\",\"baseline\":\"6b657074-0000-4000-8000-000000000001:1-3\",\"by_gtid\":true,\"assigning\":\"6f617c8c-29a3-8c97-acc0-ba5c2c580393\"},\"position\":{\"file\":\"binlog.000001\",\"offset\":2261},\"node\":{\"server_id\":21000,\"uuid\":\"6b657074-0000-4000-8000-000000000001\",\"retention_ns\":2592000000000000},\"homes\":[\"6b657074-0000-4000-8000-000000000001\"],\"taken\":\"6b657074-0000-4000-8000-000000000001:4-8\",\"last_taken\":{\"gtid\":\"6b657074-0000-4000-8000-000000000001:8\",\"start\":{\"file\":\"binlog.000001\",\"offset\":1970},\"hash\":2021007009544146298,\"host\":\"6b657074-0000-4000-8000-000000000001\",\"original\":1798847587234737},\"last_read\":{\"gtid\":\"6b657074-0000-4000-8000-000000000001:8\",\"start\":{\"file\":\"binlog.000001\",\"offset\":1970},\"hash\":2021007009544146298,\"host\":\"6b657074-0000-4000-8000-000000000001\",\"original\":1798847587234737},\"first_taken\":{\"gtid\":\"6b657074-0000-4000-8000-000000000001:4\",\"start\":{\"file\":\"binlog.000001\",\"offset\":869},\"hash\":2981516874424860702,\"host\":\"6b657074-0000-4000-8000-000000000001\",\"original\":1798847587102548},\"newest\":1798847587234737},\"schema\":3}},\"receipt\":\"6b657074-0000-4000-8000-000000000001:4-8,7d22666b-1b1f-4a3a-a9b4-9c43b2d6d5b3:1-3\",\"time\":\"2027-01-01T23:53:07.234737Z\",\"trailed\":\"2027-01-01T23:53:06.649109658Z\"}}');
INSERT INTO `state` VALUES (_binary 'progress/mysql/history/1',_binary '{\"version\":1,\"state\":{\"databases\":[{\"name\":\"shop\",\"charset\":\"utf8mb4\",\"presumed\":true}]}}');
INSERT INTO `state` VALUES (_binary 'progress/mysql/history/2',_binary '{\"version\":1,\"state\":{\"tables\":[{\"db\":\"shop\",\"name\":\"users\",\"table\":{\"columns\":[{\"name\":\"id\",\"type\":3,\"not_null\":true},{\"name\":\"visits\",\"type\":3},{\"name\":\"name\",\"type\":15,\"length\":40,\"charset\":\"utf8mb4\"}],\"indexes\":[{\"name\":\"PRIMARY\",\"parts\":[{\"column\":\"id\"}],\"unique\":true}],\"charset\":\"utf8mb4\"}}]}}');
INSERT INTO `state` VALUES (_binary 'progress/mysql/history/3',_binary '{\"version\":1,\"state\":{\"tables\":[{\"db\":\"shop\",\"name\":\"users\",\"table\":{\"columns\":[{\"name\":\"id\",\"type\":3,\"not_null\":true},{\"name\":\"name\",\"type\":15,\"length\":40,\"charset\":\"utf8mb4\"},{\"name\":\"visits\",\"type\":3}],\"indexes\":[{\"name\":\"PRIMARY\",\"parts\":[{\"column\":\"id\"}],\"unique\":true}],\"charset\":\"utf8mb4\"}}]}}');
INSERT INTO `state` VALUES (_binary 'progress/mysql/owner',_binary '{\"version\":1,\"state\":{\"store\":\"DV2RVHZRYHYIM7RQJHEY7DZKJ7\",\"digest\":\"162fe4c2341e8ac26e714018ac7a2d6a\",\"tables\":\"include [shop.*], exclude []\"}}');
INSERT INTO `state` VALUES (_binary 'progress/mysql/trail/start',_binary '{\"version\":1,\"state\":{\"position\":{\"version\":1,\"state\":{\"start\":{\"gtid_set\":\"6b657074-0000-4000-8000-000000000001:1-3\"},\"cursor\":{\"offset\":375,\"origin\":{\"position\":{\"file\":\"binlog.000001\",\"offset\":4},\"given\":\"6b657074-0000-4000-8000-000000000001:1-3\",\"baseline\":\"6b657074-0000-4000-8000-000000000001:1-3\",\"by_gtid\":true,\"assigning\":\"6f617c8c-29a3-8c97-acc0-ba5c2c580393\"},\"position\":{\"file\":\"binlog.000001\",\"offset\":4},\"node\":{\"server_id\":21000,\"uuid\":\"6b657074-0000-4000-8000-000000000001\",\"retention_ns\":2592000000000000},\"homes\":[\"6b657074-0000-4000-8000-000000000001\"],\"taken\":\"\"},\"schema\":2}},\"receipt\":\"7d22666b-1b1f-4a3a-a9b4-9c43b2d6d5b3:1-3\",\"time\":\"2027-01-01T23:53:06.649109658Z\",\"copying\":true}}');

CREATE DATABASE /*!32312 IF NOT EXISTS*/ `shop` /*!40100 DEFAULT CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci */ /*!80016 DEFAULT ENCRYPTION='N' */;

USE `shop`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `users` (
  `id` int NOT NULL,
  `name` varchar(40) DEFAULT NULL,
  `visits` int DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `users` VALUES (2,'user2',20);
INSERT INTO `users` VALUES (3,'user3',3);
INSERT INTO `users` VALUES (4,'user4',4);

CREATE DATABASE /*!32312 IF NOT EXISTS*/ `by_sql` /*!40100 DEFAULT CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_ai_ci */ /*!80016 DEFAULT ENCRYPTION='N' */;

USE `by_sql`;
/*!40101 SET @saved_cs_client     = @@character_set_client */;
/*!50503 SET character_set_client = utf8mb4 */;
CREATE TABLE `users` (
  `id` bigint NOT NULL,
  `visits` bigint DEFAULT NULL,
  `name` varchar(160) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci;
/*!40101 SET character_set_client = @saved_cs_client */;
INSERT INTO `users` VALUES (2,20,'user2');
INSERT INTO `users` VALUES (3,3,'user3');
INSERT INTO `users` VALUES (4,4,'user4');
SET @@SESSION.SQL_LOG_BIN = @MYSQLDUMP_TEMP_LOG_BIN;
