/* Mercury's RPC over libfabric's tcp provider, with the command line and the load of src/lib.rs.
 *
 *     cc -O2 -o target/release/mercury-bench mercury-bench.c $(pkg-config --cflags --libs mercury)
 */

#include <mercury.h>
#include <mercury_bulk.h>
#include <mercury_proc.h>
#include <mercury_proc_bulk.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { SIZE = 256, MIB = 1 << 20, BULK_CONCURRENCY = 8, WAIT_MS = 100 };
static const double WARM_UP = 0.3;

#define CHECK(call) check((call) == HG_SUCCESS, #call)

struct echo {
    char data[SIZE];
};

struct bulk {
    hg_bulk_t memory;
    uint8_t write;
    /* Which of the server's sinks is this caller's. */
    uint8_t sink;
};

/* Makes one call at a time, on one handle. */
struct caller {
    hg_handle_t handle;
    double started;
    bool is_bulk;
    struct bulk bulk;
};

static hg_class_t *class;
static hg_context_t *context;
static hg_bulk_t source, sinks[BULK_CONCURRENCY];
static struct echo message;

static double start, end, *latencies;
static size_t callers, calls, room, mebibytes;

static void check(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "error: %s failed\n", what);
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static hg_return_t code_echo(hg_proc_t proc, void *echo)
{
    return hg_proc_bytes(proc, echo, SIZE);
}

static hg_return_t code_bulk(hg_proc_t proc, void *data)
{
    struct bulk *bulk = data;
    CHECK(hg_proc_hg_bulk_t(proc, &bulk->memory));
    CHECK(hg_proc_uint8_t(proc, &bulk->write));
    return hg_proc_uint8_t(proc, &bulk->sink);
}

static hg_bulk_t new_buffer(void)
{
    void *bytes = aligned_alloc(4096, MIB);
    hg_size_t size = MIB;
    hg_bulk_t memory;
    check(bytes != NULL, "allocating");
    memset(bytes, 7, MIB);
    CHECK(HG_Bulk_create(class, 1, &bytes, &size, HG_BULK_READWRITE, &memory));
    return memory;
}

/* Runs the callbacks that are due, or else sleeps until there may be some. */
static void turn(void)
{
    unsigned int count = 0;
    HG_Trigger(context, 0, 1024, &count);
    HG_Progress(context, count > 0 ? 0 : WAIT_MS);
}

static hg_return_t serve_echo(hg_handle_t handle)
{
    struct echo echo;
    CHECK(HG_Get_input(handle, &echo));
    CHECK(HG_Respond(handle, NULL, NULL, &echo));
    CHECK(HG_Free_input(handle, &echo));
    return HG_Destroy(handle);
}

static hg_return_t transferred(const struct hg_cb_info *info)
{
    CHECK(info->ret);
    CHECK(HG_Respond(info->arg, NULL, NULL, NULL));
    return HG_Destroy(info->arg);
}

static hg_return_t serve_bulk(hg_handle_t handle)
{
    struct bulk bulk;
    CHECK(HG_Get_input(handle, &bulk));
    hg_bulk_t own = bulk.write ? sinks[bulk.sink % BULK_CONCURRENCY] : source;
    CHECK(HG_Bulk_transfer(context, transferred, handle, bulk.write ? HG_BULK_PULL : HG_BULK_PUSH,
                           HG_Get_info(handle)->addr, bulk.memory, 0, own, 0, MIB,
                           HG_OP_ID_IGNORE));
    return HG_Free_input(handle, &bulk);
}

static hg_return_t answered(const struct hg_cb_info *info);

static void call(struct caller *caller, double time)
{
    caller->started = time;
    void *request = caller->is_bulk ? (void *)&caller->bulk : &message;
    CHECK(HG_Forward(caller->handle, answered, caller, request));
}

static void record(double latency)
{
    if (calls == room) {
        room = 2 * room + 1024;
        latencies = realloc(latencies, room * sizeof *latencies);
        check(latencies != NULL, "allocating");
    }
    latencies[calls++] = latency;
}

static hg_return_t answered(const struct hg_cb_info *info)
{
    struct caller *caller = info->arg;
    CHECK(info->ret);
    if (!caller->is_bulk) {
        struct echo echo;
        CHECK(HG_Get_output(caller->handle, &echo));
        check(memcmp(&echo, &message, SIZE) == 0, "the echo");
        CHECK(HG_Free_output(caller->handle, &echo));
    }
    double time = now();
    if (time >= end) {
        callers--;
        return HG_SUCCESS;
    }
    if (time >= start && caller->is_bulk)
        mebibytes++;
    else if (time >= start)
        record(time - caller->started);
    call(caller, time);
    return HG_SUCCESS;
}

static int ascending(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

static void report(double seconds)
{
    printf("{\"calls_per_s\": %.0f, ", (double)calls / seconds);
    if (calls > 0) {
        qsort(latencies, calls, sizeof *latencies, ascending);
        printf("\"p50_us\": %.1f, \"p99_us\": %.1f, ", latencies[calls / 2] * 1e6,
               latencies[calls * 99 / 100] * 1e6);
    } else {
        printf("\"p50_us\": null, \"p99_us\": null, ");
    }
    printf("\"mib_per_s\": %.1f}\n", (double)mebibytes / seconds);
}

static const char *option(char **words, const char *name, const char *otherwise)
{
    for (; words[0] && words[1]; words++)
        if (strcmp(words[0], name) == 0)
            return words[1];
    return otherwise;
}

int main(int count, char **words)
{
    bool is_server = count > 2 && strcmp(words[1], "server") == 0;
    if (count < 3 || (!is_server && strcmp(words[1], "client") != 0)) {
        fprintf(stderr, "usage: mercury-bench server|client ADDRESS:PORT [--networks 'tcp(lo)']\n"
                        "           [--concurrency 1] [--seconds 2] [--bulk write|read]\n");
        return 2;
    }
    char interface[32], own[128], name[128];
    check(sscanf(option(words, "--networks", "tcp(lo)"), "tcp(%31[^)])", interface) == 1,
          "reading --networks");
    snprintf(name, sizeof name, "ofi+tcp://%s", words[2]);
    snprintf(own, sizeof own, "ofi+tcp://%s", interface);

    struct hg_init_info settings = HG_INIT_INFO_INITIALIZER;
    settings.na_init_info.thread_mode = NA_THREAD_MODE_SINGLE;
    settings.checksum_level = HG_CHECKSUM_NONE;
    settings.no_loopback = true;
    class = HG_Init_opt2(is_server ? name : own, is_server, HG_VERSION(2, 4), &settings);
    check(class != NULL, "starting Mercury");
    context = HG_Context_create(class);
    hg_id_t echo = HG_Register_name(class, "echo", code_echo, code_echo, serve_echo);
    hg_id_t bulk = HG_Register_name(class, "bulk", code_bulk, NULL, serve_bulk);
    memset(&message, 7, SIZE);
    source = new_buffer();
    for (int index = 0; index < BULK_CONCURRENCY; index++)
        sinks[index] = new_buffer();
    while (is_server)
        turn();

    hg_addr_t server;
    CHECK(HG_Addr_lookup2(class, name, &server));
    const char *direction = option(words, "--bulk", NULL);
    size_t movers = direction ? BULK_CONCURRENCY : 0;
    double seconds = atof(option(words, "--seconds", "2"));
    callers = movers + strtoul(option(words, "--concurrency", "1"), NULL, 10);
    struct caller *all = calloc(callers, sizeof *all);
    check(all != NULL && seconds > 0, "reading --concurrency and --seconds");
    start = now() + WARM_UP;
    end = start + seconds;
    for (size_t index = 0; index < callers; index++) {
        struct caller *caller = &all[index];
        if (index < movers) {
            bool write = strcmp(direction, "write") == 0;
            caller->is_bulk = true;
            caller->bulk = (struct bulk){write ? source : sinks[index], write, (uint8_t)index};
        }
        CHECK(HG_Create(context, server, caller->is_bulk ? bulk : echo, &caller->handle));
        call(caller, now());
    }
    while (callers > 0)
        turn();
    report(seconds);
    return 0;
}
