/*
 * hash.h
 *		Hash tables with binary keys, which go with their memory context.
 */
#ifndef SFPIPE_DECODE_HASH_H
#define SFPIPE_DECODE_HASH_H

#include "utils/hsearch.h"

static inline HTAB *
hash_create_in(MemoryContext context, const char *name, Size key_size, Size entry_size)
{
	HASHCTL control = {.keysize = key_size, .entrysize = entry_size, .hcxt = context};

	return hash_create(name, 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

#endif /* SFPIPE_DECODE_HASH_H */
