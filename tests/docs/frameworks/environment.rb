# frozen_string_literal: true

# The Rails application of test_frameworks.py, as its config/environment.rb.

require 'logger'
require 'rails'
require 'active_record/railtie'
require 'active_job/railtie'

class Shop < Rails::Application
  config.load_defaults Rails::VERSION::STRING.to_f
  config.root = File.dirname(__dir__)
  config.eager_load = false
  config.cache_classes = true
  config.logger = Logger.new($stderr)
  config.log_level = :warn
  config.secret_key_base = 'dummy'
  instance_eval File.read("#{__dir__}/application.rb"), "#{__dir__}/application.rb"
end
ActiveJob::Base.name # a gem may load it before the application's initializers run
Shop.initialize!

class Order < ActiveRecord::Base; end

# Many applications use a connection as they boot, which then stays with the main thread.
Order.count

class ReceiptJob < ActiveJob::Base
  def perform(order)
    { order: order.id, job: provider_job_id }
  end
end

class ResultJob < ActiveJob::Base
  def perform(kind)
    { 'record' => [Order.new], 'nul' => "a\0b", 'nan' => Float::NAN, 'bytes' => "\xff".b }.fetch(kind, kind)
  end
end

class FailingJob < ActiveJob::Base
  def perform
    raise NotImplementedError, "run #{executions}: é \0 \xff"
  end
end

class RetriedJob < ActiveJob::Base
  retry_on IOError, wait: 0

  def perform
    executions == 1 ? raise(IOError) : 'second run'
  end
end

# Runs until the test makes a file.
class GatedJob < ActiveJob::Base
  def perform(gate)
    File.write("#{gate}.started", '')
    sleep 0.02 until File.exist?("#{gate}.open")
  ensure
    File.write("#{gate}.ended", '')
  end
end
