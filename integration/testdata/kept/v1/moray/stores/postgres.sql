--
-- PostgreSQL database dump
--

\restrict CARkAHcaF6kMM1m4zhkyG27fEs3eNnpFtI3vHVquAKvSpya5aeSkIdgSCt4elEy

-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: by_sql; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA by_sql;


--
-- Name: from_redis; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA from_redis;


--
-- Name: moray; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA moray;


--
-- Name: shop; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA shop;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: users; Type: TABLE; Schema: by_sql; Owner: -
--

CREATE TABLE by_sql.users (
    id bigint NOT NULL,
    visits bigint,
    name text
);


--
-- Name: users; Type: TABLE; Schema: from_redis; Owner: -
--

CREATE TABLE from_redis.users (
    id text NOT NULL,
    name text,
    visits text
);


--
-- Name: progress; Type: TABLE; Schema: moray; Owner: -
--

CREATE TABLE moray.progress (
    flow text NOT NULL,
    digest text,
    state text
);


--
-- Name: users; Type: TABLE; Schema: shop; Owner: -
--

CREATE TABLE shop.users (
    id integer NOT NULL,
    name text,
    visits integer,
    updated_at timestamp with time zone DEFAULT now()
);


--
-- Data for Name: users; Type: TABLE DATA; Schema: by_sql; Owner: -
--

COPY by_sql.users (id, visits, name) FROM stdin;
2	20	user2
3	3	user3
4	4	user4
\.


--
-- Data for Name: users; Type: TABLE DATA; Schema: from_redis; Owner: -
--

COPY from_redis.users (id, name, visits) FROM stdin;
2	user2	20
3	user3	3
4	user4	4
\.


--
-- Data for Name: progress; Type: TABLE DATA; Schema: moray; Owner: -
--

COPY moray.progress (flow, digest, state) FROM stdin;
redis-book	6e7ecf698c156c6c8494fb73a31cce1fd87f4bc237570d89644ad117a85ebbe4	{"version":1,"state":{"token":"773b4630-889c-4048-b6aa-d95836f27896","session":"ce760ef1-bf67-4e70-b5b7-9ad076ccf706","applied":"4082f61d-0bea-5fe2-b250-1e0d17b2b2c2:2-6"}}
sql-postgres	c8cc7cb900fac843ff427a55a566559b2ce52d6cf210ad71ba1e6c3d72cb16c7	{"version":1,"state":{"token":"95e4edf8-13fc-44e9-9c4d-cf1a9e056034","session":"581fac75-94d9-464e-9a6a-9e0fd51dc5cd","applied":"6b657074-0000-4000-8000-000000000001:4-8,f1f0129d-35d5-4404-a1b0-fbcedce41f2a:1-3"}}
\.


--
-- Data for Name: users; Type: TABLE DATA; Schema: shop; Owner: -
--

COPY shop.users (id, name, visits, updated_at) FROM stdin;
1	user1	1	2027-01-02 07:53:07.104656+08
2	user2	20	2027-01-02 07:53:07.22909+08
3	user3	3	2027-01-02 07:53:07.232897+08
4	user4	4	2027-01-02 07:53:07.236362+08
\.


--
-- Name: users users_pkey; Type: CONSTRAINT; Schema: by_sql; Owner: -
--

ALTER TABLE ONLY by_sql.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);


--
-- Name: users users_pkey; Type: CONSTRAINT; Schema: from_redis; Owner: -
--

ALTER TABLE ONLY from_redis.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);


--
-- Name: progress progress_pkey; Type: CONSTRAINT; Schema: moray; Owner: -
--

ALTER TABLE ONLY moray.progress
    ADD CONSTRAINT progress_pkey PRIMARY KEY (flow);


--
-- Name: users users_pkey; Type: CONSTRAINT; Schema: shop; Owner: -
--

ALTER TABLE ONLY shop.users
    ADD CONSTRAINT users_pkey PRIMARY KEY (id);


--
-- PostgreSQL database dump complete
--

\unrestrict CARkAHcaF6kMM1m4zhkyG27fEs3eNnpFtI3vHVquAKvSpya5aeSkIdgSCt4elEy

