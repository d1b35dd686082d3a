/*-------------------------------------------------------------------------
 *
 * load.c
 *	  Keeps connections to a loopback port busy, one request at a time on each.
 *
 * Usage: load PROTOCOL PORT CONNECTIONS SECONDS PAYLOAD QUEUE [TOKEN | ID
 *SECRET]
 *
 * The table of protocols says which requests make one pass of each.
 * Any refusal or empty claim is fatal.  Prints the passes made, the seconds
 * that they took, and the seconds of CPU that this program used.
 *
 *-------------------------------------------------------------------------
 */
#define _GNU_SOURCE

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

#include <openssl/hmac.h>
#include <openssl/sha.h>

#define MAX_CONNECTIONS 1024
#define BUFFER 4096
#define HASH SHA256_DIGEST_LENGTH
#define SIGNED_HEADERS "host;x-amz-date;x-amz-target"

typedef enum Step
{
	ENQUEUE,
	CLAIM,
	COMPLETE
} Step;

typedef struct Client
{
	int socket;
	Step step;
	char receipt[256];
	int commands; /* of Redis, in the request that is under way */
	size_t received;
	char reply[BUFFER];
} Client;

typedef struct Protocol
{
	const char *name;
	int arguments;
	Step last_step;			 /* if CLAIM, a claim completes the job before */
	const char *receipt_key; /* what comes before a receipt in a reply */
	const char *receipt_format;
	int (*request)(Client *client, char *out);
	bool (*replied)(const Client *client);
} Protocol;

static int port;
static const char *payload;
static const char *queue;
static const char *credential;

static char escaped_payload[512];
static char stamp[sizeof("YYYYMMDDTHHMMSSZ")];
static char scope[64];
static unsigned char signing_key[HASH];

static void
die(const char *message, const char *detail)
{
	fprintf(stderr, "load: %s\n%s\n", message, detail);
	exit(1);
}

static double
seconds_on(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return (double) time.tv_sec + (double) time.tv_nsec / 1e9;
}

static int
beanstalk_request(Client *client, char *out)
{
	(void) client;
	return snprintf(out, BUFFER, "put 0 0 30 %zu\r\n%s\r\n", strlen(payload),
					payload);
}

static bool
beanstalk_replied(const Client *client)
{
	if (strstr(client->reply, "\r\n") == NULL)
		return false;
	if (strncmp(client->reply, "INSERTED ", 9) != 0)
		die("a put was refused", client->reply);
	return true;
}

/* Appends a command, whose words end with NULL, to a request for Redis. */
static char *
redis_command(Client *client, char *out, const char *const *words)
{
	int count = 0;

	while (words[count] != NULL)
		count++;
	out += sprintf(out, "*%d\r\n", count);
	for (int i = 0; i < count; i++)
		out += sprintf(out, "$%zu\r\n%s\r\n", strlen(words[i]), words[i]);
	client->commands++;
	return out;
}

/* The stream, its group and the consumer all have the queue's name. */
static int
redis_request(Client *client, char *out)
{
	const char *add[] = {"XADD", queue, "*", "payload", payload, NULL};
	const char *ack[] = {"XACK", queue, queue, client->receipt, NULL};
	const char *next[] = {"XREADGROUP", "GROUP",   queue, queue, "COUNT",
						  "1",			"STREAMS", queue, ">",	 NULL};
	char *end = out;

	client->commands = 0;
	if (client->step == ENQUEUE)
		end = redis_command(client, end, add);
	else if (client->receipt[0] != '\0')
		end = redis_command(client, end, ack);
	if (client->step == CLAIM)
		end = redis_command(client, end, next);
	return (int) (end - out);
}

static bool
redis_replied(const Client *client)
{
	const char *end = client->reply + client->received;
	const char *at = client->reply;

	for (long values = client->commands; values > 0; values--)
	{
		const char *line_end = strstr(at, "\r\n");
		char type = *at;
		long size;

		if (line_end == NULL)
			return false;
		size = strtol(at + 1, NULL, 10);
		if (type == '-' || size < 0)
			die("a command was refused, or found nothing", client->reply);
		at = line_end + 2;
		if (type == '*')
			values += size;
		else if (type == '$' && end - at < size + 2)
			return false;
		else if (type == '$')
			at += size + 2;
	}
	return true;
}

static int
http_request(char *out, const char *path, const char *headers, const char *body)
{
	return snprintf(out, BUFFER,
					"POST %s HTTP/1.1\r\nHost: 127.0.0.1:%d\r\n%s"
					"Content-Length: %zu\r\n\r\n%s",
					path, port, headers, strlen(body), body);
}

static bool
http_replied(const Client *client)
{
	const char *body = strstr(client->reply, "\r\n\r\n");
	const char *length = strcasestr(client->reply, "Content-Length:");

	if (body == NULL)
		return false;
	if (length == NULL)
		die("a reply has no length", client->reply);
	if (strlen(body + 4) < strtoul(strchr(length, ':') + 1, NULL, 10))
		return false;
	if (strncmp(client->reply, "HTTP/1.1 2", 10) != 0)
		die("a request was refused", client->reply);
	return true;
}

static int
native_request(Client *client, char *out)
{
	char path[512];
	char headers[512];
	char body[512] = "";

	if (client->step == COMPLETE)
		snprintf(path, sizeof(path), "/v1/receipts/%s/complete",
				 client->receipt);
	else
		snprintf(path, sizeof(path), "/v1/queues/%s/%s", queue,
				 client->step == CLAIM ? "claim" : "jobs");
	if (client->step == ENQUEUE)
		snprintf(body, sizeof(body), "{\"payload\":%s}", payload);
	else if (client->step == CLAIM && client->receipt[0] != '\0')
		snprintf(body, sizeof(body), "{\"complete\":[\"%s\"]}",
				 client->receipt);
	snprintf(headers, sizeof(headers), "Authorization: Bearer %s\r\n",
			 credential);
	return http_request(out, path, headers, body);
}

static void
hmac(const void *key, size_t size, const char *text, unsigned char *digest)
{
	HMAC(EVP_sha256(), key, (int) size, (const unsigned char *) text,
		 strlen(text), digest, NULL);
}

static const char *
hex(const unsigned char *digest, char *out)
{
	for (size_t i = 0; i < HASH; i++)
	{
		out[2 * i] = "0123456789abcdef"[digest[i] >> 4];
		out[2 * i + 1] = "0123456789abcdef"[digest[i] & 15];
	}
	out[(size_t) 2 * HASH] = '\0';
	return out;
}

static const char *
hex_sha256(const char *text, char *out)
{
	unsigned char digest[HASH];

	return hex(SHA256((const unsigned char *) text, strlen(text), digest), out);
}

/* One time serves the whole run, which is far shorter than the skew allowed. */
static void
sqs_prepare(const char *secret)
{
	time_t now = time(NULL);
	char day[9];
	char first_key[256];
	char *end = escaped_payload;

	strftime(stamp, sizeof(stamp), "%Y%m%dT%H%M%SZ", gmtime(&now));
	snprintf(day, sizeof(day), "%.8s", stamp);
	snprintf(scope, sizeof(scope), "%s/us-east-1/sqs/aws4_request", day);
	snprintf(first_key, sizeof(first_key), "AWS4%s", secret);
	hmac(first_key, strlen(first_key), day, signing_key);
	hmac(signing_key, HASH, "us-east-1", signing_key);
	hmac(signing_key, HASH, "sqs", signing_key);
	hmac(signing_key, HASH, "aws4_request", signing_key);

	for (const char *c = payload; *c != '\0'; c++)
	{
		if (*c == '"' || *c == '\\')
			*end++ = '\\';
		*end++ = *c;
	}
}

/* The JSON protocol, with each request signed afresh as a real client's is. */
static int
sqs_request(Client *client, char *out)
{
	static const char *const actions[] = {"SendMessage", "ReceiveMessage",
										  "DeleteMessage"};
	const char *action = actions[client->step];
	char field[600] = "";
	char body[1024];
	char text[1024];
	char hash[2 * HASH + 1];
	unsigned char signature[HASH];

	if (client->step == ENQUEUE)
		snprintf(field, sizeof(field), ",\"MessageBody\":\"%s\"",
				 escaped_payload);
	else if (client->step == COMPLETE)
		snprintf(field, sizeof(field), ",\"ReceiptHandle\":\"%s\"",
				 client->receipt);
	snprintf(body, sizeof(body),
			 "{\"QueueUrl\":\"http://127.0.0.1:%d/000000000000/%s\"%s}", port,
			 queue, field);

	snprintf(text, sizeof(text),
			 "POST\n/\n\nhost:127.0.0.1:%d\nx-amz-date:%s\n"
			 "x-amz-target:AmazonSQS.%s\n\n" SIGNED_HEADERS "\n%s",
			 port, stamp, action, hex_sha256(body, hash));
	hex_sha256(text, hash);
	snprintf(text, sizeof(text), "AWS4-HMAC-SHA256\n%s\n%s\n%s", stamp, scope,
			 hash);
	hmac(signing_key, HASH, text, signature);

	snprintf(text, sizeof(text),
			 "Content-Type: application/x-amz-json-1.0\r\n"
			 "X-Amz-Date: %s\r\nX-Amz-Target: AmazonSQS.%s\r\n"
			 "Authorization: AWS4-HMAC-SHA256 Credential=%s/%s, "
			 "SignedHeaders=" SIGNED_HEADERS ", Signature=%s\r\n",
			 stamp, action, credential, scope, hex(signature, hash));
	return http_request(out, "/", text, body);
}

#define IN_JSON " : \"%255[^\"]"
#define BEANSTALK NULL, NULL, beanstalk_request, beanstalk_replied
#define NATIVE "\"receipt\"", IN_JSON, native_request, http_replied
#define SQS "\"ReceiptHandle\"", IN_JSON, sqs_request, http_replied
/* A read's reply has the stream's name, and then a list with the entry's id. */
#define REDIS \
	"*2\r\n$", "%*d %*s *1 *2 $%*d %255s", redis_request, redis_replied

static const Protocol protocols[] = {
	{"beanstalk-enqueue", 7, ENQUEUE, BEANSTALK},
	{"native-enqueue", 8, ENQUEUE, NATIVE},
	{"native-loop", 8, CLAIM, NATIVE},
	{"native-cycle", 8, COMPLETE, NATIVE},
	{"redis-enqueue", 7, ENQUEUE, REDIS},
	{"redis-loop", 7, CLAIM, REDIS},
	{"redis-cycle", 7, COMPLETE, REDIS},
	{"sqs-cycle", 9, COMPLETE, SQS},
};

static void
send_request(const Protocol *protocol, Client *client)
{
	char request[BUFFER];
	int size = protocol->request(client, request);

	client->received = 0;
	if (write(client->socket, request, size) != size)
		die("could not send a request", request);
}

/* Reads what has arrived, and says whether the reply is now whole. */
static bool
receive_reply(const Protocol *protocol, Client *client)
{
	ssize_t size = read(client->socket, client->reply + client->received,
						BUFFER - 1 - client->received);
	const char *key;

	if (size <= 0)
		die("the server closed a connection", client->reply);
	client->received += size;
	client->reply[client->received] = '\0';
	if (!protocol->replied(client))
		return false;
	if (client->step == COMPLETE)
		client->receipt[0] = '\0';
	if (client->step != CLAIM)
		return true;

	key = strstr(client->reply, protocol->receipt_key);
	if (key == NULL || sscanf(key + strlen(protocol->receipt_key),
							  protocol->receipt_format, client->receipt) != 1)
		die("a claim was empty", client->reply);
	return true;
}

static void
connect_client(int events, Client *client)
{
	struct sockaddr_in address = {.sin_family = AF_INET,
								  .sin_port = htons(port),
								  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct epoll_event event = {.events = EPOLLIN, .data.ptr = client};
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	int on = 1;

	if (fd < 0 ||
		connect(fd, (struct sockaddr *) &address, sizeof(address)) != 0 ||
		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) != 0 ||
		epoll_ctl(events, EPOLL_CTL_ADD, fd, &event) != 0)
		die("could not connect", "");
	client->socket = fd;
}

/* When the time is up, each client finishes its pass and the job it holds. */
static void
generate(const Protocol *protocol, int busy, double seconds)
{
	static Client clients[MAX_CONNECTIONS];
	static struct epoll_event ready[MAX_CONNECTIONS];
	int events = epoll_create1(0);
	long passes = 0;
	double start;

	for (int i = 0; i < busy; i++)
		connect_client(events, &clients[i]);
	start = seconds_on(CLOCK_MONOTONIC);
	for (int i = 0; i < busy; i++)
		send_request(protocol, &clients[i]);

	while (busy > 0)
	{
		int count = epoll_wait(events, ready, MAX_CONNECTIONS, 60000);
		bool over = seconds_on(CLOCK_MONOTONIC) - start > seconds;

		if (count <= 0)
			die("the server does not answer", "");
		for (int i = 0; i < count; i++)
		{
			Client *client = ready[i].data.ptr;
			bool last = client->step == protocol->last_step;

			if (!receive_reply(protocol, client))
				continue;
			passes += last;
			if (client->step > protocol->last_step ||
				(last && over && client->receipt[0] == '\0'))
			{
				busy--;
				continue;
			}
			client->step = last && !over ? ENQUEUE : client->step + 1;
			send_request(protocol, client);
		}
	}
	printf("%ld %f %f\n", passes, seconds_on(CLOCK_MONOTONIC) - start,
		   seconds_on(CLOCK_PROCESS_CPUTIME_ID));
}

int
main(int argc, char **argv)
{
	for (size_t i = 0; i < sizeof(protocols) / sizeof(*protocols); i++)
	{
		int connections;

		if (argc != protocols[i].arguments ||
			strcmp(argv[1], protocols[i].name) != 0)
			continue;
		port = (int) strtol(argv[2], NULL, 10);
		connections = (int) strtol(argv[3], NULL, 10);
		payload = argv[5];
		if (connections > MAX_CONNECTIONS ||
			strlen(payload) >= sizeof(escaped_payload) / 2)
			break;
		queue = argv[6];
		credential = argv[7];
		if (argc > 8)
			sqs_prepare(argv[8]);
		generate(&protocols[i], connections, strtod(argv[4], NULL));
		return 0;
	}
	die("bad arguments", "The head of load.c describes them.");
}
