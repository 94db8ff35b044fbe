// The scheduler's refusals and figures, on one thread.
#include "daemon/scheduler/scheduler.h"
#include "tests/testing.h"

enum { MANY = 256 };

static Scheduler scheduler;
static Queue queue;

static Cost cost_of(Nanoseconds time) {
    Cost cost = {0};
    cost_guess(&cost, time, WHOLE_DEVICE);
    return cost;
}

// Its timeout has passed, so it fails as soon as it has a place in the queue.
static Status try_to_wait(Queue *own, Nanoseconds time) {
    Ticket ticket = {.queue = own, .arrival = 1, .timeout = 1};
    const Cost cost = cost_of(time);
    const Status status = scheduler_admit(&scheduler, &ticket, &cost);
    scheduler_forget(&scheduler, &ticket);
    return status;
}

static Status try_behind(size_t count, Nanoseconds each) {
    static Ticket waiting[MANY];
    scheduler_init(&scheduler);
    queue_init(&queue);
    Ticket running = {.queue = &queue};
    const Cost cost = cost_of(SECOND);
    assert_ok(scheduler_enter(&scheduler, &running, &cost, clock_now()));
    for (size_t i = 0; i < count; i++) {
        waiting[i] = (Ticket){{&queue.share, &waiting[i].own_flow, 0, each, WHOLE_DEVICE}, &queue};
        policy_ask(&scheduler.policy, &waiting[i].turn, clock_now());
    }
    Queue other;
    queue_init(&other);
    assert_int_equal(try_to_wait(&other, each), STATUS_TIMEOUT);
    const Status status = try_to_wait(&queue, each);
    assert_int_equal(queue.share.waiting, count);
    assert_int_equal(queue.tally.queued, 0);
    assert_int_equal(queue.tally.running, 1);
    return status;
}

TEST(a_queue_is_full_only_with_many_calls_and_much_work) {
    assert_int_equal(try_behind(MANY, SECOND), STATUS_BUSY);
    assert_int_equal(try_behind(MANY - 1, SECOND), STATUS_TIMEOUT);
    assert_int_equal(try_behind(MANY, SECOND / 5), STATUS_TIMEOUT);
}

TEST(room_that_is_not_used_goes_to_whoever_waits) {
    scheduler_init(&scheduler);
    queue_init(&queue);
    Ticket stalled = {.queue = &queue};
    Ticket waiting = {.queue = &queue};
    Cost cost = cost_of(SECOND);
    assert_true(scheduler_try_admit(&scheduler, &stalled, &cost));
    assert_false(scheduler_try_admit(&scheduler, &waiting, &cost));
    assert_ok(scheduler_enter(&scheduler, &waiting, &cost, clock_now()));
    scheduler_leave(&scheduler, &waiting, NULL, clock_now(), true);
    assert_true(queue.tally.queue_time > 0);
    assert_ok(scheduler_enter(&scheduler, &stalled, &cost, clock_now()));
    scheduler_leave(&scheduler, &stalled, NULL, clock_now(), true);
    assert_null(queue.tickets);
    assert_null(scheduler.policy.active);
}

TEST(a_call_stays_listed_in_its_place_while_a_batch_stands_for_it) {
    scheduler_init(&scheduler);
    queue_init(&queue);
    Ticket leader = {.queue = &queue};
    Ticket member = {.queue = &queue};
    leader.fellow = &member;
    scheduler_set_fellows(&scheduler, &leader, TICKET_RUNNING);
    const Cost cost = cost_of(SECOND);
    Ticket batch = {.queue = &queue, .stands_for = &leader};
    assert_ok(scheduler_enter(&scheduler, &batch, &cost, clock_now()));
    assert_ptr_equal(queue.tickets, &batch);
    assert_int_equal(queue.tally.running, 2);
    assert_true(scheduler_cancel(&scheduler, &queue, leader.number));
    assert_int_equal(ticket_check(&batch), STATUS_CANCELLED);
    scheduler_leave(&scheduler, &batch, NULL, clock_now(), true);
    assert_ptr_equal(queue.tickets, &leader);
    assert_int_equal(queue.tally.running, 2);
    assert_int_equal(ticket_check(&leader), STATUS_CANCELLED);

    // A cancellation from before the batch is listed reaches it too.
    Ticket rest = {.queue = &queue, .stands_for = &member};
    assert_true(scheduler_cancel(&scheduler, &queue, member.number));
    scheduler_stand_by(&scheduler, &rest);
    assert_int_equal(ticket_check(&rest), STATUS_CANCELLED);
    Ticket *const all[] = {&rest, &member, &leader};
    for (size_t i = 0; i < COUNT_OF(all); i++) scheduler_forget(&scheduler, all[i]);
    assert_null(queue.tickets);
    assert_int_equal(queue.tally.running + queue.tally.queued, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_queue_is_full_only_with_many_calls_and_much_work),
        cmocka_unit_test(room_that_is_not_used_goes_to_whoever_waits),
        cmocka_unit_test(a_call_stays_listed_in_its_place_while_a_batch_stands_for_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
