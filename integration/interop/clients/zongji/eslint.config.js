import js from '@eslint/js';

// tsc knows the browser's names, and checks them in the console's page.
export default [js.configs.recommended, { files: ['page/*.js'], rules: { 'no-undef': 'off' } }];
