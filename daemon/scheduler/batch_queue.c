#include "daemon/scheduler/batch_queue.h"

#include "protocol/util.h"

#include <linux/futex.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <utlist.h>

// Waking a thread takes microseconds, so those that are woken help.
enum { WAKES_EACH = 8 };

enum { EVENT_LOOK = 1, EVENT_DONE = 2 };

struct BatchGroup {
    BatchGroup *prev, *next;
    BatchMember *waiting;
    size_t waiting_rows;
    size_t running;
    size_t key_bytes;
    char key[];
};

void batch_queue_init(BatchQueue *queue, size_t most_rows, size_t most_running, Nanoseconds delay) {
    *queue = (BatchQueue){most_rows, most_running, delay, PTHREAD_MUTEX_INITIALIZER};
}

// The member may be gone as soon as it has the event. Unlike a semaphore, a futex allows that.
static void tell(BatchMember *member, uint32_t event) {
    _Atomic uint32_t *events = &member->events;
    if (atomic_fetch_or(events, event) == 0) syscall(SYS_futex, events, FUTEX_WAKE_PRIVATE, 1);
}

static void sleep_until_told(BatchMember *member, Nanoseconds until) {
    const struct timespec deadline = clock_timespec(until);
    syscall(SYS_futex, &member->events, FUTEX_WAIT_BITSET_PRIVATE, 0, &deadline, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

// A full batch gains nothing by waiting here, and takes its turn with the scheduler.
static bool is_full(const BatchQueue *queue, const BatchGroup *group) {
    return group->waiting_rows >= queue->most_rows;
}

static bool has_room(const BatchQueue *queue, const BatchGroup *group) {
    return group->running < queue->most_running;
}

// After a change that may let the first one start, or may have emptied the group.
static void move_on(BatchQueue *queue, BatchGroup *group) {
    if (group->waiting) {
        if (has_room(queue, group) || is_full(queue, group)) tell(group->waiting, EVENT_LOOK);
    } else if (group->running == 0) {
        DL_DELETE(queue->groups, group);
        free(group);
    }
}

static BatchGroup *group_for(BatchQueue *queue, const BatchMember *member) {
    BatchGroup *group = NULL;
    DL_FOREACH(queue->groups, group) {
        if (group->key_bytes == member->key_bytes &&
            memcmp(group->key, member->key, member->key_bytes) == 0)
            return group;
    }
    group = malloc(sizeof *group + member->key_bytes);
    if (!group) return NULL;
    *group = (BatchGroup){.key_bytes = member->key_bytes};
    memcpy(group->key, member->key, member->key_bytes);
    DL_APPEND(queue->groups, group);
    return group;
}

Status batch_queue_join(BatchQueue *queue, BatchMember *member) {
    member->state = MEMBER_WAITING;
    member->due = NEVER;
    pthread_mutex_lock(&queue->mutex);
    BatchGroup *group = member->group = group_for(queue, member);
    if (group) {
        DL_APPEND(group->waiting, member);
        group->waiting_rows += member->rows;
        if (group->waiting == member)
            member->events = EVENT_LOOK;
        else if (is_full(queue, group))
            tell(group->waiting, EVENT_LOOK);
    }
    pthread_mutex_unlock(&queue->mutex);
    return group ? STATUS_OK : fail_out_of_host_memory();
}

static void stop_waiting(BatchMember *member) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is on the list
    DL_DELETE(member->group->waiting, member);
    member->group->waiting_rows -= member->rows;
}

static void appoint_leader(BatchMember *batch, const BatchMember *self) {
    BatchMember *leader = batch;
    for (BatchMember *member = batch; member; member = member->next)
        if (member->deadline > leader->deadline) leader = member;
    for (BatchMember *member = batch; member; member = member->next) {
        member->leader = leader;
        member->state = member == leader ? MEMBER_LEADING : MEMBER_HELD;
    }
    leader->batch = batch;
    leader->group->running++;
    if (leader != self) tell(leader, EVENT_LOOK);
}

bool batch_queue_lead_alone(BatchQueue *queue, BatchMember *member) {
    if (queue->delay > 0) return false;
    pthread_mutex_lock(&queue->mutex);
    const BatchGroup *group = member->group = group_for(queue, member);
    const bool is_free = group && !group->waiting && has_room(queue, group);
    if (is_free) {
        BatchMember *batch = NULL;
        DL_APPEND(batch, member);
        appoint_leader(batch, member);
    }
    pthread_mutex_unlock(&queue->mutex);
    return is_free;
}

static void start_if_due(BatchQueue *queue, BatchMember *first) {
    BatchGroup *group = first->group;
    if (!is_full(queue, group)) {
        if (!has_room(queue, group)) return;
        if (queue->delay > 0 && clock_now() < first->arrived + queue->delay) {
            first->due = first->arrived + queue->delay;
            return;
        }
    }
    BatchMember *batch = NULL;
    for (size_t room = queue->most_rows; group->waiting && group->waiting->rows <= room;) {
        BatchMember *member = group->waiting;
        room -= member->rows;
        stop_waiting(member);
        DL_APPEND(batch, member);
    }
    if (batch) appoint_leader(batch, first);
    move_on(queue, group);
}

static bool leads(BatchQueue *queue, BatchMember *member) {
    pthread_mutex_lock(&queue->mutex);
    member->due = NEVER;
    if (member->state == MEMBER_WAITING && member->group->waiting == member)
        start_if_due(queue, member);
    const bool is_leading = member->state == MEMBER_LEADING;
    pthread_mutex_unlock(&queue->mutex);
    return is_leading;
}

static void wake(BatchMember *member, size_t count) {
    for (size_t ways = WAKES_EACH; count > 0; ways--) {
        BatchMember *first = member;
        const size_t share = divide_up(count, ways);
        for (size_t i = 0; i < share; i++) member = member->next;
        count -= share;
        first->followers = share - 1;
        tell(first, EVENT_DONE);
    }
}

BatchTurn batch_queue_wait(BatchQueue *queue, BatchMember *member, Nanoseconds until) {
    for (;;) {
        const uint32_t events = atomic_exchange(&member->events, 0);
        if (events & EVENT_DONE) {
            wake(member->next, member->followers);
            return BATCH_DONE;
        }
        const Nanoseconds now = clock_now();
        if ((events || now >= member->due) && leads(queue, member)) return BATCH_LEAD;
        if (now >= until) return BATCH_WAIT;
        sleep_until_told(member, member->due < until ? member->due : until);
    }
}

bool batch_queue_leave(BatchQueue *queue, BatchMember *member) {
    pthread_mutex_lock(&queue->mutex);
    const MemberState state = member->state;
    if (state == MEMBER_CARRIED) DL_DELETE(member->leader->batch, member);
    if (state == MEMBER_WAITING) {
        stop_waiting(member);
        move_on(queue, member->group);
    }
    pthread_mutex_unlock(&queue->mutex);
    return state == MEMBER_CARRIED || state == MEMBER_WAITING;
}

static void set_others(BatchQueue *queue, BatchMember *leader, MemberState state) {
    pthread_mutex_lock(&queue->mutex);
    for (BatchMember *member = leader->batch; member; member = member->next)
        if (member != leader) member->state = state;
    pthread_mutex_unlock(&queue->mutex);
}

void batch_queue_let_go(BatchQueue *queue, BatchMember *leader) {
    set_others(queue, leader, MEMBER_CARRIED);
}

void batch_queue_hold(BatchQueue *queue, BatchMember *leader) {
    set_others(queue, leader, MEMBER_HELD);
}

void batch_queue_split(BatchQueue *queue, BatchMember *leader) {
    BatchMember *others = NULL;
    const bool kept_mark = leader->is_marked;
    pthread_mutex_lock(&queue->mutex);
    for (BatchMember *member = leader->batch, *next = NULL; member; member = next) {
        next = member->next;
        member->splits++;
        if (member->is_marked == kept_mark) continue;
        DL_DELETE(leader->batch, member);
        DL_APPEND(others, member);
    }
    if (others) appoint_leader(others, leader);
    pthread_mutex_unlock(&queue->mutex);
}

void batch_queue_finish(BatchQueue *queue, BatchMember *leader) {
    pthread_mutex_lock(&queue->mutex);
    leader->group->running--;
    move_on(queue, leader->group);
    pthread_mutex_unlock(&queue->mutex);
    DL_DELETE(leader->batch, leader);
    size_t count = 0;
    for (const BatchMember *member = leader->batch; member; member = member->next) count++;
    wake(leader->batch, count);
}
