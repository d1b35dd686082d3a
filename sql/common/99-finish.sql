DROP SCHEMA errand_setup CASCADE;
