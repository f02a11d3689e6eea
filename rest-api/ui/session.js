// Who is logged in, and to which worker.

import { get } from './api.js';

/** @type {import('./types.js').Session} */
export let session;

export async function loadSession() {
  session ??= await get('ferrule/v1/session');
}

/** The worker enforces the roles. The console only leaves out what would be refused. */
export const isAdmin = () => session.access === 'admin';
