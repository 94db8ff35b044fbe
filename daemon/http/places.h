// Who gets one of the --max-connections places, and who gives way.
//
// A connection starts as a stranger, which is enough for a probe. Its first request as a tenant
// takes a place. When strangers are too many the oldest is cut off, so a newcomer always gets in.
#pragma once

#include "daemon/service/service.h"

typedef enum {
    STRANGER,
    PLACED,
    ABANDONED, // its client has left and its place is another's, but its request has yet to end
    EVICTED,   // cut off, and about to close
    STANDING_COUNT,
} Standing;

typedef struct Places Places;
typedef struct Occupant Occupant;

struct Occupant {
    Places *places;
    int socket;
    Standing standing;
    _Atomic(Account *) account; // whose share it counts in; set just while it is PLACED
    Occupant *prev, *next;
};

struct Places {
    pthread_mutex_t mutex;
    size_t limit;
    size_t stranger_limit;
    Occupant *lists[STANDING_COUNT]; // oldest first
    size_t counts[STANDING_COUNT];
};

// `files` is how many the process may have open.
void places_init(Places *places, size_t limit, size_t files);
// How many connections may be open at once, in any standing.
size_t places_most_connections(const Places *places);

// For the thread that accepts connections, which this may slow down.
void places_arrive(Places *places, Occupant *occupant, int socket);
void places_depart(Occupant *occupant);

// Gives it a place in that tenant's share, unless it has one.
Status places_take(Occupant *occupant, Account *account);
// Makes it a stranger again.
void places_give_up(Occupant *occupant);
