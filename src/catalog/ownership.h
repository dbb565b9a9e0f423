/*
 * ownership.h
 *		Making DROP OWNED and REASSIGN OWNED cover pipelines, pulls and connections.
 */
#ifndef SFPIPE_CATALOG_OWNERSHIP_H
#define SFPIPE_CATALOG_OWNERSHIP_H

extern void ownership_install_hook(void);

#endif /* SFPIPE_CATALOG_OWNERSHIP_H */
