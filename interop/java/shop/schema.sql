CREATE TABLE users (id BIGINT PRIMARY KEY, name VARCHAR(40) NOT NULL UNIQUE, email VARCHAR(80));
CREATE TABLE user_roles (user_id BIGINT, role_id BIGINT, PRIMARY KEY (user_id, role_id), KEY (role_id));
CREATE TABLE rights (role_id BIGINT, name VARCHAR(40), PRIMARY KEY (role_id, name));

INSERT INTO users VALUES (1, 'ann', 'ann@example.com'), (2, 'bob', 'bob@example.com');
INSERT INTO user_roles VALUES (1, 1);
INSERT INTO rights VALUES (1, 'read');
