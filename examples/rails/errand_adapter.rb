# frozen_string_literal: true

# Copy this file to config/. In application.rb, require it and set queue_adapter to :errand.

module ActiveJob
  module QueueAdapters
    # Enqueues on Active Record's connection, so a job commits or rolls back with your data.
    class ErrandAdapter
      # Runs a statement, and returns its rows. Unlike select_all and select_value, exec_query
      # never answers from the query cache, which would drop the second of two equal calls.
      def self.query(sql, *values)
        ActiveRecord::Base.connection_pool.with_connection do |connection|
          connection.exec_query(sql, 'errand', values).to_a
        end
      end

      def enqueue(job)
        enqueue_at(job, nil)
      end

      def enqueue_at(job, timestamp)
        job.provider_job_id = ErrandAdapter.query(
          'SELECT errand.enqueue($1, $2, priority => $3, run_at => to_timestamp($4)) AS id',
          job.queue_name, JSON.generate(job.serialize), job.priority, timestamp
        ).first['id']
      end

      # Rails 7.2 asks this before it holds a job back until the commit.
      def enqueue_after_transaction_commit?
        false
      end

      # From 8.1, Rails asks this between the steps of a continuable job. The worker sets it.
      def stopping?(_job = nil)
        ErrandAdapter.stopping
      end

      singleton_class.attr_accessor :stopping
    end
  end
end
