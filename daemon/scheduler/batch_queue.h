// Where calls of one model wait to be joined. It knows their rows and keys, and not what they are.
//
// Calls with equal keys form a group, of which few batches run at once. The rest wait in order, and
// when there is room the first takes along all that fit. So a call on an idle daemon waits for
// nothing, and batches grow with the load. The member that can stay longest *leads*: its thread
// runs the batch.
//
//     batch_queue_join(queue, &member);
//     switch (batch_queue_wait(queue, &member, until)) {
//     case BATCH_LEAD: read the members; let go; run; hold; give out the results; finish
//     case BATCH_DONE: the leader has given it its results
//     case BATCH_WAIT: leave, or wait again
//
// The mutex is held alone.
#pragma once

#include "daemon/system/clock.h"
#include "protocol/status.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct BatchGroup BatchGroup;
typedef struct BatchMember BatchMember;

typedef struct {
    size_t most_rows;
    size_t most_running; // batches of one group, unless they are full
    Nanoseconds delay;   // that a call may wait for others, though there is room to run it
    pthread_mutex_t mutex;
    BatchGroup *groups;
} BatchQueue;

typedef enum {
    MEMBER_WAITING,
    MEMBER_LEADING,
    MEMBER_HELD,    // its leader is reading or writing it
    MEMBER_CARRIED, // its rows are in a batch, which needs nothing more of it
} MemberState;

struct BatchMember {
    // The caller's to set.
    const void *key;
    size_t key_bytes;
    size_t rows; // fewer than the queue's most
    Nanoseconds arrived;
    Nanoseconds deadline;
    bool is_marked; // for batch_queue_split()

    BatchMember *batch; // of a leader: all the members, itself among them
    BatchMember *prev, *next;
    unsigned splits; // that it has been through

    MemberState state;
    BatchGroup *group;
    BatchMember *leader;
    Nanoseconds due;         // when its delay ends, if it is the first; otherwise NEVER
    size_t followers;        // how many after it are its to wake
    _Atomic uint32_t events; // its thread sleeps on this
};

typedef enum { BATCH_WAIT, BATCH_LEAD, BATCH_DONE } BatchTurn;

void batch_queue_init(BatchQueue *queue, size_t most_rows, size_t most_running, Nanoseconds delay);

// Makes it a batch of its own, if nobody is waiting and it would not have to.
bool batch_queue_lead_alone(BatchQueue *queue, BatchMember *member);
Status batch_queue_join(BatchQueue *queue, BatchMember *member);
// BATCH_WAIT comes only once `until` has passed.
BatchTurn batch_queue_wait(BatchQueue *queue, BatchMember *member, Nanoseconds until);
// False if it cannot just now, and has to wait again.
bool batch_queue_leave(BatchQueue *queue, BatchMember *member);

// For a leader, who starts out holding its members. Between these two, they may leave.
void batch_queue_let_go(BatchQueue *queue, BatchMember *leader);
void batch_queue_hold(BatchQueue *queue, BatchMember *leader);
// The members that are not marked as the leader is become a batch of their own, at once.
void batch_queue_split(BatchQueue *queue, BatchMember *leader);
// Makes room for the next batch, and wakes the members.
void batch_queue_finish(BatchQueue *queue, BatchMember *leader);
