BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('002');
CREATE TABLE events (
	id INTEGER NOT NULL,
	at DOUBLE NOT NULL,
	action VARCHAR(64) NOT NULL,
	subject VARCHAR(255) NOT NULL,
	reason TEXT NOT NULL,
	pool VARCHAR(64),
	actor VARCHAR(255),
	PRIMARY KEY (id)
);
INSERT INTO "events" VALUES(1,1799064000.0,'create-pool','closing','','closing','admin');
INSERT INTO "events" VALUES(2,1799064060.0,'request','dcb6ee32-4ea9-45f5-9746-9ef55b04f2aa','','closing','student12');
INSERT INTO "events" VALUES(3,1799064060.0,'boot','closing-2922b543','1 waiting','closing',NULL);
INSERT INTO "events" VALUES(4,1799064070.0,'assign','closing-2922b543','student12 was next','closing',NULL);
INSERT INTO "events" VALUES(5,1799064120.0,'create-pool','studio','','studio','admin');
CREATE TABLE figures (
	name VARCHAR(64) NOT NULL,
	subject VARCHAR(255) NOT NULL,
	detail VARCHAR(64) NOT NULL,
	value DOUBLE NOT NULL,
	PRIMARY KEY (name, subject, detail)
);
INSERT INTO "figures" VALUES('boot_s','closing','',10.0);
INSERT INTO "figures" VALUES('logins','closing','15',1.0);
INSERT INTO "figures" VALUES('logins','closing','sum',10.0);
INSERT INTO "figures" VALUES('boot_s','studio','',10.0);
INSERT INTO "figures" VALUES('logins','studio','15',7.0);
INSERT INTO "figures" VALUES('logins','studio','sum',6.9991000652313232421e+01);
INSERT INTO "figures" VALUES('boot_s','lab','',10.0);
INSERT INTO "figures" VALUES('logins','lab','1',1.0);
INSERT INTO "figures" VALUES('logins','lab','sum',1.99990000724792480468e+01);
INSERT INTO "figures" VALUES('logins','lab','15',2.0);
INSERT INTO "figures" VALUES('actions','submit','user',1.0);
CREATE TABLE harvest_batches (
	id VARCHAR(64) NOT NULL,
	trust_id VARCHAR(64) NOT NULL,
	flavor_id VARCHAR(255) NOT NULL,
	volume_backed BOOLEAN NOT NULL,
	sealed_order TEXT NOT NULL,
	expires_at DOUBLE NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "harvest_batches" VALUES('63864531-a3c1-44fa-9c26-720fa9f91fc9','35adb1f9b8564fc5899b5d1a896061cb','b',0,'gAAAAABrNIQvNnUkuzTSkS3Jp64ENcs-u3rbQPndY30GcjTG4L8AvdGry1GxvOMrqHQFZsNGQN_y-f-7kRjGH0CDIGTGCMnvRgez-QAFbtRM63hzpvB-T22Zm2q6Q6YSdgN-bmZJoPGO_rJ462kaKzQIeQHcYR4hQI8Npz18uZRopQhyrdjwWnnISR7XbDOHtnwhT6ZPOK66lf-tBJPS_faZtMDWpY4IOzmVTHLFZcvOqNYL0j0d7dw2-_gFgxC34YlAHfUdkcwq',1799673440.0);
CREATE TABLE harvest_servers (
	id VARCHAR(64) NOT NULL,
	name VARCHAR(255) NOT NULL,
	flavor VARCHAR(255) NOT NULL,
	user_id VARCHAR(64) NOT NULL,
	project_id VARCHAR(64) NOT NULL,
	phase VARCHAR(64) NOT NULL,
	reason TEXT NOT NULL,
	since DOUBLE NOT NULL,
	changed_at DOUBLE NOT NULL,
	was_stopped BOOLEAN NOT NULL,
	maybe_off BOOLEAN NOT NULL,
	boots INTEGER NOT NULL,
	failures INTEGER NOT NULL,
	retry_at DOUBLE NOT NULL,
	nova_id VARCHAR(64),
	batch_id VARCHAR(64),
	asked_at DOUBLE,
	park_at DOUBLE,
	spared_at DOUBLE,
	PRIMARY KEY (id),
	CONSTRAINT uniq_harvest_servers0nova_id UNIQUE (nova_id)
);
INSERT INTO "harvest_servers" VALUES('4a9b235d-cf69-45db-9789-d28e9be38e05','job','batch','u1','class','queued','',1799068640.0,1799068640.0,0,0,0,0,0.0,NULL,'63864531-a3c1-44fa-9c26-720fa9f91fc9',NULL,NULL,NULL);
CREATE TABLE leases (
	id VARCHAR(64) NOT NULL,
	title VARCHAR(255) NOT NULL,
	user_id VARCHAR(64) NOT NULL,
	user_name VARCHAR(255) NOT NULL,
	project_id VARCHAR(64) NOT NULL,
	created_at DOUBLE NOT NULL,
	last_seen_at DOUBLE NOT NULL,
	extensions INTEGER NOT NULL,
	pool_id VARCHAR(64),
	server_id VARCHAR(64),
	warned_of VARCHAR(64),
	ended VARCHAR(64),
	queued_at DOUBLE,
	ends_at DOUBLE,
	warned_at DOUBLE,
	PRIMARY KEY (id),
	CONSTRAINT uniq_leases0server_id UNIQUE (server_id),
	CONSTRAINT leases_pool_id_fkey FOREIGN KEY(pool_id) REFERENCES pools (id),
	CONSTRAINT leases_server_id_fkey FOREIGN KEY(server_id) REFERENCES servers (id)
);
INSERT INTO "leases" VALUES('dcb6ee32-4ea9-45f5-9746-9ef55b04f2aa','closing','u12','student12','class',1799064060.0,1799064070.0,0,'d8103715-e3ed-429d-869c-1d3e0dad20a9','2922b543-4de7-40e7-a3a6-bc832925259e',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "leases" VALUES('931198bc-d9de-4729-869c-da21195bce13','studio','u1','student1','class',1799064180.0,1799064190.0,0,'5c4a01b5-9b59-4d22-bf85-993802e91864','fd7ffcfc-430f-49db-ae62-69c6457dfa16',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "leases" VALUES('db942c54-bae2-4f24-ae88-811947cfae0c','studio','u2','student2','class',1799064180.0,1799068610.0,0,'5c4a01b5-9b59-4d22-bf85-993802e91864','591e1b6f-7f99-48fd-9bc4-1f8ac48b9c30',NULL,NULL,1799068610.0,NULL,NULL);
INSERT INTO "leases" VALUES('f6aec4c7-9dc0-4d36-8254-6498512833f7','studio','u3','student3','class',1799064180.0,1799068640.0,0,'5c4a01b5-9b59-4d22-bf85-993802e91864','9fe30503-91ef-4f81-849a-eb10ab87d1bc',NULL,NULL,1799068640.0,NULL,NULL);
INSERT INTO "leases" VALUES('86b324d3-76a2-46da-b988-a06f8995807e','studio','u4','student4','class',1799068280.0,1799068290.0,0,'5c4a01b5-9b59-4d22-bf85-993802e91864','8d11347e-b55f-45d6-9794-d3fadeb1fc7f',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "leases" VALUES('298873d6-f13a-4b48-85d5-f74d9a1b5deb','studio','u5','student5','class',1799068280.0,1799068290.0,0,'5c4a01b5-9b59-4d22-bf85-993802e91864','1e88016d-9e90-4d75-b1eb-30509e25643b',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "leases" VALUES('30a7400d-3764-4e0e-a490-9e30aa2b959f','studio','u6','student6','class',1799068280.0,1799061090.0,0,'5c4a01b5-9b59-4d22-bf85-993802e91864','c3e796d6-4a97-4abb-8a25-9a2c5fafff68',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "leases" VALUES('c7bc2d4f-6958-4d68-8b8e-558bdd39be05','studio','u7','student7','class',1799068280.0,1799068290.0,0,'5c4a01b5-9b59-4d22-bf85-993802e91864','28970a12-0236-429d-9ecc-b3135fc116c8',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "leases" VALUES('ebb4cc52-522d-47bc-9330-8328d60d51e6','lab','u8','student8','class',1799068400.0,1799068400.0,0,'bf687ec7-4111-4780-9eb4-07e497dfa948','5fc8c4d6-321e-4d04-b6eb-e9034b9a3796',NULL,NULL,NULL,1799082800.0,NULL);
INSERT INTO "leases" VALUES('85838391-7728-4896-83db-eb3078c35a51','lab','u9','student9','class',1799068400.0,1799065110.0,0,'bf687ec7-4111-4780-9eb4-07e497dfa948','4d491c1b-75f7-42d1-a5a1-c8e08598b683','destroy: idle',NULL,NULL,1799082810.0,1799068640.0);
INSERT INTO "leases" VALUES('4e0fe03d-658d-4626-86cd-eb272c69a7d7','lab','u10','student10','class',1799068400.0,1799068640.0,0,'bf687ec7-4111-4780-9eb4-07e497dfa948',NULL,NULL,'revoked',NULL,1799082810.0,NULL);
INSERT INTO "leases" VALUES('fbceb276-6e11-4348-aa75-ae2a4ece9ae2','full','u11','student11','class',1799068520.0,1799068520.0,0,'7eb9d649-f0c1-4fa0-888b-f2dce0fb7ea4',NULL,NULL,NULL,1799068520.0,NULL,NULL);
INSERT INTO "leases" VALUES('0f744a70-e131-4c27-9b51-20b92ee2c51c','mine','u13','u13','class',1799068640.0,1799068640.0,0,NULL,'1ada3a43-926b-44d6-bec1-0d6b5c0a8c20',NULL,NULL,NULL,NULL,NULL);
CREATE TABLE pools (
	id VARCHAR(64) NOT NULL,
	settings JSON NOT NULL,
	windows BOOLEAN NOT NULL,
	closing BOOLEAN NOT NULL,
	name VARCHAR(64) NOT NULL,
	failures INTEGER NOT NULL,
	retry_at DOUBLE NOT NULL,
	waiting_for VARCHAR(64),
	PRIMARY KEY (id),
	CONSTRAINT uniq_pools0name UNIQUE (name)
);
INSERT INTO "pools" VALUES('d8103715-e3ed-429d-869c-1d3e0dad20a9','{"name": "closing", "project": "desktops", "flavor": "vgpu", "image": "debian", "network": "11111111-2222-4333-8444-555555555555", "maximum": 4, "description": "", "kind": "personal", "protocol": "vnc", "boot_volume_gb": 0, "cloud_init": "", "security_groups": [], "cuda": "", "cuda_libraries": true, "entitled_projects": ["class"], "entitled_roles": [], "per_user": 1, "spares": 0, "timetable": [], "time_zone": "UTC", "lead_minutes": 15, "idle_minutes": 60, "loan_minutes": 0, "warning_minutes": 10, "extension_minutes": 60, "extensions": 1, "destroy_at_end": false, "clipboard": "both"}',0,1,'closing',0,0.0,NULL);
INSERT INTO "pools" VALUES('5c4a01b5-9b59-4d22-bf85-993802e91864','{"name": "studio", "project": "desktops", "flavor": "vgpu", "image": "debian", "network": "11111111-2222-4333-8444-555555555555", "maximum": 12, "description": "", "kind": "personal", "protocol": "rdp", "boot_volume_gb": 0, "cloud_init": "", "security_groups": [], "cuda": "", "cuda_libraries": true, "entitled_projects": ["class"], "entitled_roles": [], "per_user": 1, "spares": 0, "timetable": ["sun 9:00-5:00 seats=4 seats=1"], "time_zone": "UTC", "lead_minutes": 15, "idle_minutes": 60, "loan_minutes": 0, "warning_minutes": 10, "extension_minutes": 60, "extensions": 1, "destroy_at_end": false, "clipboard": "both"}',0,0,'studio',0,0.0,NULL);
INSERT INTO "pools" VALUES('bf687ec7-4111-4780-9eb4-07e497dfa948','{"name": "lab", "project": "desktops", "flavor": "vgpu", "image": "debian", "network": "11111111-2222-4333-8444-555555555555", "maximum": 6, "description": "", "kind": "floating", "protocol": "vnc", "boot_volume_gb": 0, "cloud_init": "", "security_groups": [], "cuda": "", "cuda_libraries": true, "entitled_projects": ["class"], "entitled_roles": [], "per_user": 1, "spares": 2, "timetable": [], "time_zone": "UTC", "lead_minutes": 15, "idle_minutes": 60, "loan_minutes": 240, "warning_minutes": 10, "extension_minutes": 60, "extensions": 1, "destroy_at_end": false, "clipboard": "both"}',0,0,'lab',0,0.0,NULL);
INSERT INTO "pools" VALUES('7eb9d649-f0c1-4fa0-888b-f2dce0fb7ea4','{"name": "full", "project": "desktops", "flavor": "vgpu", "image": "debian", "network": "11111111-2222-4333-8444-555555555555", "maximum": 0, "description": "", "kind": "floating", "protocol": "vnc", "boot_volume_gb": 0, "cloud_init": "", "security_groups": [], "cuda": "", "cuda_libraries": true, "entitled_projects": ["class"], "entitled_roles": [], "per_user": 1, "spares": 1, "timetable": [], "time_zone": "UTC", "lead_minutes": 15, "idle_minutes": 60, "loan_minutes": 0, "warning_minutes": 10, "extension_minutes": 60, "extensions": 1, "destroy_at_end": false, "clipboard": "both"}',0,0,'full',0,0.0,'maximum');
CREATE TABLE servers (
	id VARCHAR(64) NOT NULL,
	project_id VARCHAR(64) NOT NULL,
	protocol VARCHAR(64) NOT NULL,
	recipe VARCHAR(64) NOT NULL,
	sealed_password TEXT NOT NULL,
	stage VARCHAR(64) NOT NULL,
	created_at DOUBLE NOT NULL,
	changed_at DOUBLE NOT NULL,
	probed_at DOUBLE NOT NULL,
	used BOOLEAN NOT NULL,
	pool_id VARCHAR(64),
	nova_id VARCHAR(64),
	network_id VARCHAR(64),
	asked_at DOUBLE,
	PRIMARY KEY (id),
	CONSTRAINT uniq_servers0nova_id UNIQUE (nova_id),
	CONSTRAINT servers_pool_id_fkey FOREIGN KEY(pool_id) REFERENCES pools (id)
);
INSERT INTO "servers" VALUES('2922b543-4de7-40e7-a3a6-bc832925259e','desktops','vnc','9d3d26d9afca5222332f34f7d5bba9f6dc1092bb188d979b50c1973a5812aa54','gAAAAABrNIQrnsXn5lWabBQwDggONUuS-F6hKHVs7NRHf5xC5iY9R6q4uDAWH70HuuuWB1BwjAsYX6eX3Ff0sUvuwImZAAKXP-bVCfsDNFALws7OTTVskpQ=','shelved',1799064060.0,1799068210.0,1799064070.0,1,'d8103715-e3ed-429d-869c-1d3e0dad20a9','19ffd8c2-4dc5-4aa5-a7f7-fd9b6d53cf01','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('fd7ffcfc-430f-49db-ae62-69c6457dfa16','desktops','rdp','6d863989e37601381e7202a0a6541d7bebd1513f0301a0b9b366bd4d93c40ab4','gAAAAABrNIQss1AHqXhSzk4ME5af1MZWw5GWzx4AN6HmkRXBsnlkb4vF1TtFe2pOH6jlAeel1Td_X_5Ce2yUg7CStanMj4tDIagG5vd_xsrXwyJK0jx0J94=','shelved',1799064180.0,1799068210.0,1799064190.0,1,'5c4a01b5-9b59-4d22-bf85-993802e91864','cd06461f-7700-4517-b2a7-7e4a07eaac6c','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('591e1b6f-7f99-48fd-9bc4-1f8ac48b9c30','desktops','rdp','6d863989e37601381e7202a0a6541d7bebd1513f0301a0b9b366bd4d93c40ab4','gAAAAABrNIQsCA0O7xngRZKK_jmXbTSWq797vA8LsF-egtuzjYVxL4H2YO1eio23zvvujETLk2oCFBrJiXF5fvcNB5uf8M80q7wd8tJX3SPpg2DEKo-mrgs=','starting',1799064180.0,1799068620.0,1799068640.0,1,'5c4a01b5-9b59-4d22-bf85-993802e91864','f7d77b5b-f14a-42f4-a8b6-939d13e39d4d','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('9fe30503-91ef-4f81-849a-eb10ab87d1bc','desktops','rdp','6d863989e37601381e7202a0a6541d7bebd1513f0301a0b9b366bd4d93c40ab4','gAAAAABrNIQsHE9lHpkM14H0KN4H_-ujN2ACer8ziTnbXBhA07kPbS8cdbMEMFUzXKlTKgUuA2Y3isGZF8gaWiTmJFYhPrhfO4pjbMO15jJdKpgEvHPmCpU=','waking',1799064180.0,1799068640.0,0.0,1,'5c4a01b5-9b59-4d22-bf85-993802e91864','3478ac15-0494-47ff-bbcb-6303a55478f4','11111111-2222-4333-8444-555555555555',1799068640.0);
INSERT INTO "servers" VALUES('8d11347e-b55f-45d6-9794-d3fadeb1fc7f','desktops','rdp','6d863989e37601381e7202a0a6541d7bebd1513f0301a0b9b366bd4d93c40ab4','gAAAAABrNIQtgJS6D5XPKlMwSt4IvWDzfauOihbNPtSDyfBK5xRmckhX6E4itMxvt3oNmJKtbuCbHsfhc_lRs8RvlCIRYtUXqNL1NWZUzDBZnhKfCMxxonw=','stopped',1799068280.0,1799068520.0,1799068290.0,1,'5c4a01b5-9b59-4d22-bf85-993802e91864','ac18c5d3-bca5-47a9-9fd6-6fb09f828393','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('1e88016d-9e90-4d75-b1eb-30509e25643b','desktops','rdp','6d863989e37601381e7202a0a6541d7bebd1513f0301a0b9b366bd4d93c40ab4','gAAAAABrNIQtgrLSYnnREYrCbc7fTYSnG567tQY8qL1iaD3vnpi8oPjDKbWf79oSkRRYqkG_QN02A0wKTKWg2xbAcGcIqnA2lExOYSQA2WzfZkLZBWaPlJ8=','broken',1799068280.0,1799068520.0,1799068290.0,1,'5c4a01b5-9b59-4d22-bf85-993802e91864','5f503e78-6036-4885-9209-cdc86547f329','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('c3e796d6-4a97-4abb-8a25-9a2c5fafff68','desktops','rdp','6d863989e37601381e7202a0a6541d7bebd1513f0301a0b9b366bd4d93c40ab4','gAAAAABrNIQt-4AO1cAvngLrN88VJt_YJVgqgO8mZClooHQ0ZdmMKoDmoDSIz92QWVsYlDb6VMK_BbkjhnCX0ylah3HSZBxgqg-ZkQTr3T1TxKmI_8o5JNs=','shelving',1799068280.0,1799068640.0,1799068290.0,1,'5c4a01b5-9b59-4d22-bf85-993802e91864','2e442028-a4ff-487b-b7c0-bf6b8f6a0399','11111111-2222-4333-8444-555555555555',1799068640.0);
INSERT INTO "servers" VALUES('28970a12-0236-429d-9ecc-b3135fc116c8','desktops','rdp','6d863989e37601381e7202a0a6541d7bebd1513f0301a0b9b366bd4d93c40ab4','gAAAAABrNIQt0SNjCP4tRAqiqghWM-OraHGQBHRP4kyvuKMZ4u8-lgqsAVAOnDVzaPQE5vvQySlkp_IUc3PyXWG7jaVvTQYO6k1wDM-c8WhON0eXVhjNRRY=','ready',1799068280.0,1799068290.0,1799068290.0,1,'5c4a01b5-9b59-4d22-bf85-993802e91864','61af2153-8745-4c65-b917-0fa884c6e10f','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('5fc8c4d6-321e-4d04-b6eb-e9034b9a3796','desktops','vnc','9d3d26d9afca5222332f34f7d5bba9f6dc1092bb188d979b50c1973a5812aa54','gAAAAABrNIQtVMFi4t_k8uUrx1owGil08n6BIlcfYs0TFS8KzjCK1BlKnThgN-l-Ewlz0LgDrY1cqBScIc9IrmfNMJ-ISswp2m5Sp4xkv0UAEsScr78zjEI=','ready',1799068340.0,1799068350.0,1799068350.0,1,'bf687ec7-4111-4780-9eb4-07e497dfa948','405b0538-793c-4a8b-a865-7cbc297f62c6','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('4d491c1b-75f7-42d1-a5a1-c8e08598b683','desktops','vnc','9d3d26d9afca5222332f34f7d5bba9f6dc1092bb188d979b50c1973a5812aa54','gAAAAABrNIQupcw2Mw4woGcaRNCTHBd5Fl3V7oNqI0UQlmCu6ZEw5hxYZmz9OTjJb-aa16owHyzkW8SvMTuZlOdhU0Xx8zUxD6IoFEZs852BfMM-OdTFjGs=','ready',1799068400.0,1799068410.0,1799068410.0,1,'bf687ec7-4111-4780-9eb4-07e497dfa948','5078983c-99d4-4908-a1d4-1126c65fee8a','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('1d9f924a-a0fd-4872-9a23-66920d626701','desktops','vnc','9d3d26d9afca5222332f34f7d5bba9f6dc1092bb188d979b50c1973a5812aa54','gAAAAABrNIQu60tYRTbAKihCT6CGReF6QGLMER-66GzlL3tBbcxneEEvcSEl3QfDXGAJk_CVZXFs37qx7a68uUbmCxorkxu4rVl6n1Ye-LyUlUvRMRBh7Oo=','ready',1799068400.0,1799068410.0,1799068410.0,0,'bf687ec7-4111-4780-9eb4-07e497dfa948','07ba1d1a-919c-4632-98bc-420a2defbe7b','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('315e0a1d-1731-4ccb-b737-4c1500b80c0c','desktops','vnc','9d3d26d9afca5222332f34f7d5bba9f6dc1092bb188d979b50c1973a5812aa54','gAAAAABrNIQuOfIIrhG-UGfiR_UNo-Q32u2SMxTa9iLD4_vVt5Z4FdbiTn84Z7EqXQs8ped4xRqW9N93kmXPfKqrTfdQc9fL3QkJnANQmcJJ1AhrnKFPKgE=','deleting',1799068400.0,1799068640.0,1799068410.0,1,'bf687ec7-4111-4780-9eb4-07e497dfa948','9810a9c5-bc3b-4946-ac25-bfc505850e4d','11111111-2222-4333-8444-555555555555',NULL);
INSERT INTO "servers" VALUES('ca31eb70-5655-4a74-9074-a3e657add4db','desktops','vnc','9d3d26d9afca5222332f34f7d5bba9f6dc1092bb188d979b50c1973a5812aa54','gAAAAABrNIQvW0LZKlYXMO-k6qU__9BFQednYe3TjziDFXqAuOG8fSXCGZwkF5m-o3PDQ7aohbSpT3Bqd84EWOdyUny-IVLiJzgsVPVMzjo5euAdx14oGtg=','booting',1799068640.0,1799068640.0,0.0,0,'bf687ec7-4111-4780-9eb4-07e497dfa948','f88a1f3b-30e0-4567-afaf-e01930ad349f','11111111-2222-4333-8444-555555555555',1799068640.0);
INSERT INTO "servers" VALUES('1ada3a43-926b-44d6-bec1-0d6b5c0a8c20','class','vnc','','gAAAAABrNIQvtLu3YwvgXkEmeqCvyuKM9uiRV0wfb7HAtlCIeL2qtT_FC1YOlprK2IoDbKJvjKupSqDvkg9EN8o_aYlnpIXF890Ut2mWlsTfbaP5_s8e50w=','booting',1799068640.0,1799068640.0,0.0,1,NULL,'00000000-0000-4000-8000-000000000001',NULL,NULL);
CREATE TABLE settings (
	name VARCHAR(64) NOT NULL,
	value VARCHAR(64) NOT NULL,
	expires_at DOUBLE NOT NULL,
	PRIMARY KEY (name)
);
INSERT INTO "settings" VALUES('installation','139ed7ebd5d54ed0819f97e90e7583ea',0.0);
INSERT INTO "settings" VALUES('leader','0d8890ebdc18478282f5aa85dd6b60a6',1799068700.0);
INSERT INTO "settings" VALUES('paused','',0.0);
INSERT INTO "settings" VALUES('harvest','',0.0);
CREATE TABLE sign_outs (
	visit VARCHAR(64) NOT NULL,
	at DOUBLE NOT NULL,
	PRIMARY KEY (visit)
);
CREATE TABLE tickets (
	digest VARCHAR(64) NOT NULL,
	sealed_grant TEXT NOT NULL,
	expires_at DOUBLE NOT NULL,
	PRIMARY KEY (digest)
);
CREATE TABLE usage_days (
	day VARCHAR(64) NOT NULL,
	project_id VARCHAR(64) NOT NULL,
	priority VARCHAR(64) NOT NULL,
	gpu_seconds DOUBLE NOT NULL,
	slot_seconds DOUBLE NOT NULL,
	PRIMARY KEY (day, project_id, priority)
);
CREATE INDEX servers_pool_id_idx ON servers (pool_id);
CREATE INDEX leases_pool_id_idx ON leases (pool_id);
CREATE INDEX leases_user_id_idx ON leases (user_id);
CREATE INDEX events_at_idx ON events (at);
COMMIT;
