DROP TYPE errand._job_row_0_1, errand._queue_row_0_1;
