/*
 * disown.h
 *		Making DROP OWNED and REASSIGN OWNED cover pipelines, pulls and connections.
 */
#ifndef SFPIPE_CATALOG_DISOWN_H
#define SFPIPE_CATALOG_DISOWN_H

extern void disown_install_hook(void);

#endif /* SFPIPE_CATALOG_DISOWN_H */
