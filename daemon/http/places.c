#include "daemon/http/places.h"

#include "daemon/http/listener.h"

#include <sys/socket.h>
#include <utlist.h>

enum {
    // Strangers may fill the free places, and this many more.
    RESERVE = 256,
    // Beyond this many evicted connections, accepting slows down to let their threads end.
    USUAL_EVICTED = 32,
    MOST_EVICTED = 1024,
};

void places_init(Places *places, size_t limit, size_t files) {
    *places = (Places){PTHREAD_MUTEX_INITIALIZER, limit, max_size(files / 4, 1)};
}

size_t places_most_connections(const Places *places) {
    return 2 * places->limit + RESERVE + MOST_EVICTED;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): utlist's macros
static void join(Occupant *occupant, Standing standing, Account *account) {
    occupant->standing = standing;
    occupant->account = account;
    if (account) account->connections++;
    DL_APPEND(occupant->places->lists[standing], occupant);
    occupant->places->counts[standing]++;
}

// NOLINTNEXTLINE(readability-function-cognitive-complexity): utlist's macros
static void leave(Occupant *occupant) {
    Account *account = occupant->account;
    if (account) account->connections--;
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in that list
    DL_DELETE(occupant->places->lists[occupant->standing], occupant);
    occupant->places->counts[occupant->standing]--;
}

static void move(Occupant *occupant, Standing standing, Account *account) {
    leave(occupant);
    join(occupant, standing, account);
}

void places_arrive(Places *places, Occupant *occupant, int socket) {
    *occupant = (Occupant){places, socket};
    pthread_mutex_lock(&places->mutex);
    const size_t room =
        min_size(places->limit - places->counts[PLACED] + RESERVE, places->stranger_limit);
    while (places->counts[STRANGER] >= room) {
        shutdown(places->lists[STRANGER]->socket, SHUT_RDWR);
        move(places->lists[STRANGER], EVICTED, NULL);
    }
    join(occupant, STRANGER, NULL);
    const bool is_behind = places->counts[EVICTED] > USUAL_EVICTED;
    pthread_mutex_unlock(&places->mutex);
    if (is_behind) clock_sleep(MILLISECOND);
}

void places_depart(Occupant *occupant) {
    pthread_mutex_lock(&occupant->places->mutex);
    leave(occupant);
    pthread_mutex_unlock(&occupant->places->mutex);
}

// Frees the place of a client that has left, whatever its request is waiting for. `account` is
// whose it must be, or NULL.
static bool reclaim(Places *places, const Account *account) {
    if (places->counts[ABANDONED] >= places->limit) return false;
    for (Occupant *each = places->lists[PLACED]; each; each = each->next) {
        if (account && each->account != account) continue;
        if (socket_peer_state(each->socket) == PEER_PRESENT) continue;
        move(each, ABANDONED, NULL);
        return true;
    }
    return false;
}

static Status take_locked(Places *places, Occupant *occupant, Account *account) {
    if (occupant->standing == EVICTED) return fail(STATUS_BUSY, "the connection was cut off");
    if (occupant->standing == PLACED) move(occupant, STRANGER, NULL);
    const size_t share = account->max_connections;
    if (share > 0 && account->connections >= share && !reclaim(places, account))
        return fail(
            STATUS_BUSY,
            "this tenant has its share of %zu connections (\"max_connections\" in --tenants)",
            share);
    if (places->counts[PLACED] == places->limit && !reclaim(places, NULL))
        return fail(STATUS_BUSY, "the limit of %zu connections is reached (--max-connections)",
                    places->limit);
    move(occupant, PLACED, account);
    return STATUS_OK;
}

Status places_take(Occupant *occupant, Account *account) {
    if (occupant->account == account) return STATUS_OK;
    pthread_mutex_lock(&occupant->places->mutex);
    const Status status = take_locked(occupant->places, occupant, account);
    pthread_mutex_unlock(&occupant->places->mutex);
    return status;
}

void places_give_up(Occupant *occupant) {
    if (!occupant->account) return;
    pthread_mutex_lock(&occupant->places->mutex);
    move(occupant, STRANGER, NULL);
    pthread_mutex_unlock(&occupant->places->mutex);
}
