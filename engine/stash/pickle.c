/* Follows a pickle's stack machine far enough to see its dictionaries and strings. Any other value is opaque, and a
 * call or a new object is a dictionary that starts empty. */
#include "engine/stash/formats.h"
#include <stdio.h>
#include <string.h>

enum { MOST_OPCODES = 1 << 21, MOST_VISITS = 1 << 20, DEEPEST = 16, LONGEST_NAME = 1024 };

struct value {
    enum { VALUE_OPAQUE, VALUE_MARK, VALUE_TEXT, VALUE_DICTIONARY } kind;
    const char *text;
    struct pair *pairs;  /* of a dictionary */
    struct value *state; /* what BUILD gave it */
};

struct pair {
    struct value *key, *value;
    struct pair *next;
};

struct machine {
    struct pool pool;
    const unsigned char *at, *end;
    struct value **stack, **memo, opaque, mark;
    size_t depth, remembered, capacity;
    struct error *err;
};

enum action {
    UNKNOWN,
    SKIP,
    PUSH_OPAQUE,
    PUSH_TEXT,
    PUSH_GLOBAL,
    PUSH_MARK,
    PUSH_DICTIONARY,
    PUT,
    PUT_NEXT,
    GET,
    SET_ITEM,
    SET_ITEMS,
    BUILD,
    STOP
};
enum { TO_MARK = -1 };

static const struct opcode {
    enum action action;
    int8_t width;  /* of the number that follows it */
    bool sized;    /* that number counts further bytes */
    int8_t popped; /* values that it takes from the stack, and that do not matter here */
} opcodes[256] = {
    [0x80] = {SKIP, 1},                       /* PROTO */
    [0x95] = {SKIP, 8},                       /* FRAME */
    ['a'] = {SKIP, .popped = 1},              /* APPEND */
    ['e'] = {SKIP, .popped = TO_MARK},        /* APPENDS */
    [0x90] = {SKIP, .popped = TO_MARK},       /* ADDITEMS */
    ['N'] = {PUSH_OPAQUE},                    /* NONE */
    [0x88] = {PUSH_OPAQUE},                   /* NEWTRUE */
    [0x89] = {PUSH_OPAQUE},                   /* NEWFALSE */
    [')'] = {PUSH_OPAQUE},                    /* EMPTY_TUPLE */
    [']'] = {PUSH_OPAQUE},                    /* EMPTY_LIST */
    [0x8f] = {PUSH_OPAQUE},                   /* EMPTY_SET */
    ['K'] = {PUSH_OPAQUE, 1},                 /* BININT1 */
    ['M'] = {PUSH_OPAQUE, 2},                 /* BININT2 */
    ['J'] = {PUSH_OPAQUE, 4},                 /* BININT */
    ['G'] = {PUSH_OPAQUE, 8},                 /* BINFLOAT */
    [0x8a] = {PUSH_OPAQUE, 1, true},          /* LONG1 */
    ['C'] = {PUSH_OPAQUE, 1, true},           /* SHORT_BINBYTES */
    ['B'] = {PUSH_OPAQUE, 4, true},           /* BINBYTES */
    [0x85] = {PUSH_OPAQUE, .popped = 1},      /* TUPLE1 */
    [0x86] = {PUSH_OPAQUE, .popped = 2},      /* TUPLE2 */
    [0x87] = {PUSH_OPAQUE, .popped = 3},      /* TUPLE3 */
    ['t'] = {PUSH_OPAQUE, .popped = TO_MARK}, /* TUPLE */
    [0x93] = {PUSH_OPAQUE, .popped = 2},      /* STACK_GLOBAL */
    ['c'] = {PUSH_GLOBAL},                    /* GLOBAL */
    [0x8c] = {PUSH_TEXT, 1, true},            /* SHORT_BINUNICODE */
    ['X'] = {PUSH_TEXT, 4, true},             /* BINUNICODE */
    ['('] = {PUSH_MARK},                      /* MARK */
    ['}'] = {PUSH_DICTIONARY},                /* EMPTY_DICT */
    ['R'] = {PUSH_DICTIONARY, .popped = 2},   /* REDUCE */
    [0x81] = {PUSH_DICTIONARY, .popped = 2},  /* NEWOBJ */
    ['q'] = {PUT, 1},                         /* BINPUT */
    ['r'] = {PUT, 4},                         /* LONG_BINPUT */
    [0x94] = {PUT_NEXT},                      /* MEMOIZE */
    ['h'] = {GET, 1},                         /* BINGET */
    ['j'] = {GET, 4},                         /* LONG_BINGET */
    ['s'] = {SET_ITEM},
    ['u'] = {SET_ITEMS},
    ['b'] = {BUILD},
    ['.'] = {STOP},
};

static bool malformed(struct machine *machine) {
    return error_set(machine->err, ERR_INVALID, "the pickle is malformed or cut short");
}

/* An opcode pushes one value at most, and the stack has room for one an opcode. */
static bool push(struct machine *machine, struct value *value) {
    machine->stack[machine->depth++] = value;
    return value || error_no_memory(machine->err);
}

static bool push_new(struct machine *machine, struct value value) {
    return push(machine, pool_copy(&machine->pool, &value, sizeof value));
}

/* How many values lie above the last mark; all of them if there is none. */
static size_t above_mark(const struct machine *machine) {
    size_t count = 0;
    while (count < machine->depth && machine->stack[machine->depth - 1 - count] != &machine->mark) count++;
    return count;
}

/* Gives the top `count` values, as keys and values, to the dictionary that lies `gap` below them. */
static bool set_items(struct machine *machine, size_t count, size_t gap) {
    if (count % 2 || count + gap >= machine->depth) return malformed(machine);
    struct value **items = machine->stack + machine->depth - count;
    machine->depth -= count + gap;
    struct value *target = machine->stack[machine->depth - 1];
    if (target->kind != VALUE_DICTIONARY) return malformed(machine);
    for (size_t i = 0; i < count; i += 2) {
        struct pair pair = {items[i], items[i + 1], target->pairs};
        if (!(target->pairs = pool_copy(&machine->pool, &pair, sizeof pair))) return error_no_memory(machine->err);
    }
    return true;
}

/* A module and a name in it, a line each. */
static bool skip_global(struct machine *machine) {
    for (int lines = 0; machine->at < machine->end;)
        if (*machine->at++ == '\n' && ++lines == 2) return true;
    return malformed(machine);
}

static bool perform(struct machine *machine, enum action action, uint64_t number, const char *bytes) {
    struct value *top = machine->depth ? machine->stack[machine->depth - 1] : NULL;
    switch (action) {
    case PUSH_OPAQUE: return push(machine, &machine->opaque);
    case PUSH_GLOBAL: return skip_global(machine) && push(machine, &machine->opaque);
    case PUSH_MARK: return push(machine, &machine->mark);
    case PUSH_DICTIONARY: return push_new(machine, (struct value){VALUE_DICTIONARY});
    case PUSH_TEXT: {
        const char *text = pool_format(&machine->pool, "%.*s", (int)number, bytes);
        return text ? push_new(machine, (struct value){VALUE_TEXT, text}) : error_no_memory(machine->err);
    }
    case PUT_NEXT: number = machine->remembered; /* fall through */
    case PUT:
        if (!top || number >= machine->capacity) return malformed(machine);
        machine->remembered += !machine->memo[number];
        machine->memo[number] = top;
        return true;
    case GET:
        return number < machine->capacity && machine->memo[number] ? push(machine, machine->memo[number])
                                                                   : malformed(machine);
    case SET_ITEM: return set_items(machine, 2, 0);
    case SET_ITEMS: return set_items(machine, above_mark(machine), 1);
    case BUILD:
        if (machine->depth < 2) return malformed(machine);
        machine->stack[--machine->depth - 1]->state = top;
        return true;
    default: return true;
    }
}

static bool run(struct machine *machine) {
    for (size_t count = 0; count < machine->capacity && machine->at < machine->end; count++) {
        unsigned char code = *machine->at++;
        const struct opcode *opcode = &opcodes[code];
        if (opcode->action == UNKNOWN)
            return error_set(machine->err, ERR_INVALID, "pickle opcode 0x%02x has no place in a state dict", code);
        if (opcode->action == STOP) return machine->depth == 1 || malformed(machine);
        uint64_t number = 0;
        if (opcode->width > machine->end - machine->at) return malformed(machine);
        memcpy(&number, machine->at, (size_t)opcode->width);
        machine->at += opcode->width;
        const char *bytes = (const char *)machine->at;
        size_t popped = opcode->popped == TO_MARK ? above_mark(machine) + 1 : (size_t)opcode->popped;
        if ((opcode->sized && number > (uint64_t)(machine->end - machine->at)) || popped > machine->depth)
            return malformed(machine);
        if (opcode->sized) machine->at += number;
        machine->depth -= popped;
        if (!perform(machine, opcode->action, number, bytes)) return false;
    }
    if (machine->at == machine->end) return malformed(machine);
    return error_set(machine->err, ERR_TOO_LARGE, "the pickle is over the limit of %d opcodes", MOST_OPCODES);
}

struct walk {
    pickle_visitor *found;
    void *context;
    int visits; /* A pickle can refer to itself, or to one dictionary very many times. */
    char name[LONGEST_NAME];
};

static const struct value *look_up(struct walk *walk, const struct value *dictionary, const char *key) {
    for (const struct pair *pair = dictionary ? dictionary->pairs : NULL; pair; pair = pair->next, walk->visits++)
        if (pair->key->kind == VALUE_TEXT && strcmp(pair->key->text, key) == 0) return pair->value;
    return NULL;
}

static bool visit(struct walk *walk, const struct value *value, int depth, struct error *err) {
    if (depth > DEEPEST || walk->visits > MOST_VISITS)
        return error_set(err, ERR_TOO_LARGE, "its dictionaries are too many or too deeply nested");
    const struct value *path = look_up(walk, value->state, "path");
    if (path && path->kind == VALUE_TEXT) return walk->found(walk->context, walk->name, path->text, err);
    size_t length = strlen(walk->name), room = sizeof walk->name - length;
    /* A whole Module keeps its tensors in its attributes, under keys that are no part of their names. */
    const struct pair *pair = value->pairs || !value->state ? value->pairs : value->state->pairs;
    for (; pair; pair = pair->next) {
        const char *key = pair->key->text;
        walk->visits++;
        if (!key || pair->value->kind != VALUE_DICTIONARY) continue;
        walk->name[length] = '\0';
        bool silent = !strcmp(key, "_parameters") || !strcmp(key, "_buffers") || !strcmp(key, "_modules");
        if (!silent && (size_t)snprintf(walk->name + length, room, "%s%s", length ? "." : "", key) >= room)
            return error_set(err, ERR_TOO_LARGE, "a name is over the limit of %d bytes", LONGEST_NAME - 1);
        if (!visit(walk, pair->value, depth + 1, err)) return false;
    }
    return true;
}

bool pickle_list_tensors(const char *bytes, size_t size, pickle_visitor *found, void *context, struct error *err) {
    struct machine machine = {.at = (const unsigned char *)bytes,
                              .end = (const unsigned char *)bytes + size,
                              .mark = {VALUE_MARK},
                              .capacity = MIN(size, MOST_OPCODES),
                              .err = err};
    struct walk walk = {found, context};
    machine.stack = POOL_NEW(&machine.pool, struct value *, machine.capacity + 1);
    machine.memo = POOL_NEW(&machine.pool, struct value *, machine.capacity + 1);
    bool ok = ((machine.stack && machine.memo) || error_no_memory(err)) && run(&machine);
    const struct value *data = ok ? look_up(&walk, machine.stack[0], "data") : NULL;
    if (ok)
        ok = data ? visit(&walk, data, 0, err) : error_set(err, ERR_INVALID, "it is not a pickle that OneFlow saved");
    pool_free(&machine.pool);
    return ok;
}
