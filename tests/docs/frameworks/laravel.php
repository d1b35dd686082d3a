<?php

// Laravel's queue component, with the connection that standard input has.
// It dispatches some jobs, works until the queue is empty, and prints what happened.

namespace Aws\Sqs {
    // Debian has no AWS SDK for PHP. This makes the requests that the SDK would, and checks
    // what it checks. Some of its versions post to the queue's URL, as here, and not the endpoint.
    class SqsClient
    {
        public function __construct(private array $config)
        {
        }

        public function __call(string $action, array $arguments)
        {
            $curl = curl_init($arguments[0]['QueueUrl']);
            curl_setopt_array($curl, [
                CURLOPT_HTTPHEADER => [
                    'Content-Type: application/x-amz-json-1.0',
                    'X-Amz-Target: AmazonSQS.' . ucfirst($action),
                    'x-amzn-query-mode: true',
                ],
                CURLOPT_POSTFIELDS => json_encode($arguments[0]),
                CURLOPT_AWS_SIGV4 => "aws:amz:{$this->config['region']}:sqs",
                CURLOPT_USERPWD => "{$this->config['credentials']['key']}:{$this->config['credentials']['secret']}",
                CURLOPT_PROXY => '',
                CURLOPT_RETURNTRANSFER => true,
            ]);
            $reply = json_decode($text = curl_exec($curl), true) + ['Messages' => null];
            $damaged = array_filter($reply['Messages'] ?? [], fn ($each) => md5($each['Body']) !== $each['MD5OfBody']);
            if (curl_getinfo($curl, CURLINFO_RESPONSE_CODE) !== 200 || $damaged) {
                exit($text);
            }
            return collect($reply);
        }
    }
}

namespace {
    use Illuminate\Bus\Dispatcher as Bus;
    use Illuminate\Contracts;
    use Illuminate\Queue;

    function env($name)
    {
        return getenv($name);
    }

    require 'Illuminate/Bus/autoload.php';
    require 'Illuminate/Events/autoload.php';
    require 'Illuminate/Queue/autoload.php';

    class Greet implements Contracts\Queue\ShouldQueue
    {
        use Illuminate\Bus\Queueable;
        use Queue\InteractsWithQueue;

        public $tries = 2;

        public function __construct(private string $name, private int $failures = 0)
        {
        }

        public function handle()
        {
            echo "$this->name, run {$this->attempts()}\n";
            if ($this->attempts() <= $this->failures) {
                throw new RuntimeException('no');
            }
        }

        public function failed()
        {
            echo "$this->name failed\n";
        }
    }

    class Reporter implements Contracts\Debug\ExceptionHandler
    {
        public function report(Throwable $e)
        {
            if ($e->getMessage() !== 'no') {
                echo $e;
            }
        }

        public function shouldReport(Throwable $e)
        {
        }

        public function render($request, Throwable $e)
        {
        }

        public function renderForConsole($output, Throwable $e)
        {
        }
    }

    $app = Illuminate\Container\Container::getInstance();
    $capsule = new Queue\Capsule\Manager($app);
    $connections = eval('return [' . stream_get_contents(STDIN) . '];');
    $capsule->addConnection($connections['errand'], 'errand');
    $queue = $capsule->getConnection('errand');
    $bus = new Bus($app, fn () => $queue);
    $events = new Illuminate\Events\Dispatcher($app);
    $app->instance(Contracts\Container\Container::class, $app);
    $app->instance(Contracts\Bus\Dispatcher::class, $bus);
    $app->instance(Contracts\Events\Dispatcher::class, $events);

    $bus->dispatch(new Greet('Zoë & <co>'));
    $bus->dispatch(new Greet('flaky', 1));
    $bus->dispatch(new Greet('broken', 2));
    $bus->dispatch((new Greet('later'))->delay(900));
    echo "size {$queue->size()}\n";

    $worker = new Queue\Worker($capsule->getQueueManager(), $events, new Reporter(), fn () => false);
    exit($worker->daemon('errand', 'emails', new Queue\WorkerOptions(sleep: 0, stopWhenEmpty: true)));
}
